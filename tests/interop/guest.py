"""A server of one of real Heat's stacks."""

import json
import signal

from tests.harness import Server, eventually


class Guest(Server):
    """Has what Heat gives a server, its boot data and Heat's URL, and no settings file."""

    def __init__(self, root, instance, boot_data, cfn_url):
        super().__init__(root, instance)
        if boot_data:
            self.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(boot_data))
        self.write("/var/lib/heat-cfntools/cfn-metadata-server", cfn_url)
        self.agent = None

    def pace(self, **settings):
        """Soon enough for a test, and gentle enough for several agents on one small Heat."""
        self.configure(polling_interval=2.5, min_polling_interval=1, **settings)

    def serve(self, **settings):
        self.pace(**settings)
        self.agent = self.start("-v")

    def stop(self, how=signal.SIGTERM):
        self.agent.send_signal(how)
        return self.agent.wait(60)

    def await_requests(self, part_of_url="", count=3):
        """Until the agent has logged that many more GETs that were answered."""

        def so_far():
            lines = self.agent.log().splitlines()
            return sum("GET " in line and part_of_url in line for line in lines)

        wanted = so_far() + count
        eventually(lambda: so_far() >= wanted, f"{count} more polls of {part_of_url}")

    def logs(self):
        """Without the lines that a poll adds."""
        lines = (line for process in self._started for line in process.log().splitlines())
        return "\n".join(line for line in lines if not ("GET " in line and line.endswith(" 200")))
