"""A web server with a template, a drain hook and a health check, whose steps leave a trace."""

import json

from tests.agent.test_metrics import parsed

TEMPLATE = "/etc/collectagent/templates/etc/web.conf"
# A step also runs the file `on-NAME-REASON`, if a test has left one.
STEP = """#!/bin/sh
{headers}
cd "$COLLECTAGENT_ROOT"; echo "{name} $COLLECTAGENT_REASON" >> trace
if [ -e on-{name}-$COLLECTAGENT_REASON ]; then . ./on-{name}-$COLLECTAGENT_REASON; fi
{body}
"""
CHECK = '#!/bin/sh\ncd "$COLLECTAGENT_ROOT"; echo >> rounds; ! grep bad serving\n'


class Web:
    def __init__(self, server, sandbox, **settings):
        self.server, self.sandbox, self._settings = server, sandbox, {}
        server.boot(sandbox.block())
        self.configure(health={"within": 0.001}, completion={"fail_after": 0})
        self.configure(**settings)
        server.write(TEMPLATE, "{{web}}")
        server.write("/etc/collectagent/health.d/up", CHECK, 0o755)
        self.hook("10-pool", stage="drain")
        self.hook("50-web", "cp etc/web.conf serving", watch="/etc/web.conf")

    def configure(self, **settings):
        self._settings |= settings
        self.server.configure(**self._settings)

    def hook(self, file, body="", **headers):
        lines = "\n".join(f"# collectagent-{name}: {value}" for name, value in headers.items())
        script = STEP.format(headers=lines, name=file[3:], body=body)
        return self.server.write(f"/etc/collectagent/hooks.d/{file}", script, 0o755)

    def on(self, run, script, *, once=False):
        """Such as `on("pool drain", "exit 75")`."""
        name = f"on-{run.replace(' ', '-')}"
        return self.server.write(name, f"rm {name}; " * once + script)

    def once(self, *arguments, **options):
        """What ran."""
        self.log = self.server.once(*arguments, **options).stderr
        return self.trace()

    def trace(self):
        path = self.server.path("trace")
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return ", ".join(lines)

    @property
    def serving(self):
        return self.server.path("serving").read_text()

    @property
    def heard(self):
        """Its last word on the newest update."""
        handle, own = self.sandbox.metadata["completion-handle"], self.server.root.name
        said = [s for s in self.sandbox.signals if s.handle == handle and own in (s.id, "root")]
        return "" if not said else "SUCCESS" if said[-1].success else said[-1].reason

    def stands(self):
        """The phase, the value in force and the exit status, on which every look must agree."""
        done = self.server.run("status", "--json", expect=None)
        status, metrics = json.loads(done.stdout), self.server.run("status", "--prometheus").stdout
        found = parsed(metrics)
        assert found[f'phase{{phase="{status["phase"]}"}}'] == 1
        assert (found["drained"], found["converged"]) == (status["drained"], not done.returncode)
        phase = status["phase"] + ", drained" * status["drained"]
        return phase, self.server.run("get", "web").stdout.strip(), done.returncode


def update(sandbox, web, **more):
    sandbox.metadata = {"web": web, "completion-handle": sandbox.new_handle(), **more}
