"""A server of the harness whose agent is os-collect-config."""

import json

from tests.harness import COMMAND

CONF = "/etc/os-collect-config.conf"
CACHE = "/var/lib/os-collect-config"
RECORD = 'echo "$$OS_CONFIG_FILES" >> "$$COLLECTAGENT_ROOT/calls"'


def ini(block, command=RECORD, **defaults):
    """As the stock template writes a block, and set to poll fast."""
    defaults = {
        "command": command,
        "polling_interval": 0.1,
        "min_polling_interval": 0.05,
        **defaults,
    }
    lines = ["[DEFAULT]", *(f"{key} = {value}" for key, value in defaults.items())]
    lines += (f"collectors = {name}" for name in block.get("collectors", ()))
    for section, keys in block.items():
        if isinstance(keys, dict):
            lines += [f"[{section}]", *(f"{key} = {value or ''}" for key, value in keys.items())]
    return "\n".join([*lines, ""])


class OldServer:
    def __init__(self, server):
        self.server = server
        self.write, self.path = server.write, server.path
        self.cache = server.path(CACHE)
        self.command = server.path("/usr/bin/os-collect-config")
        self.command.parent.mkdir(parents=True)
        for tool in ("collect", "refresh", "apply"):
            self.command.with_name(f"os-{tool}-config").symlink_to(COMMAND)
        server.env = {n: v for n, v in server.env.items() if not n.startswith("OS_")}
        server.env["HOME"] = str(server.path("/root"))
        server.env["PATH"] = f"{self.command.parent}:{server.env['PATH']}"

    def configure(self, block, command=RECORD, **defaults):
        self.write(CONF, ini(block, command, **defaults), 0o600)

    def run(self, *arguments, **options):
        return self.server.run(*arguments, command=self.command, **options)

    def once(self, *arguments, **options):
        return self.run("--one-time", *arguments, **options)

    def start(self, *arguments):
        return self.server.start(*arguments, command=self.command)

    @property
    def calls(self):
        """The names of the files that each run of the command was given."""
        path = self.path("/calls")
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.replace(f"{self.cache}/", "").split(":") for line in lines]

    def cached(self, name):
        return json.loads((self.cache / name).read_text())

    def leave_as_the_original_would(self, **documents):
        for key, document in documents.items():
            for ending in ("", ".orig", ".last"):
                self.write(f"{CACHE}/{key}.json{ending}", json.dumps(document, indent=1), 0o600)
        names = [f"{self.cache}/{key}.json" for key in documents]
        self.write(f"{CACHE}/os_config_files.json", json.dumps(names), 0o600)
