"""The example in docs/templates.md, through the real command."""

import re
import stat
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/templates.md"


def test_the_hook_runs_only_when_its_file_changes(server, sandbox):
    files = re.findall(r"^`(/etc/\S+)`.*\n\n```\w+\n((?s:.*?))^```", PAGE.read_text(), re.M)
    assert len(files) == 3
    for name, text in files:
        server.write(name, text, 0o755 if text.startswith("#!") else 0o644)
    server.write("/bin/systemctl", '#!/bin/sh\necho "systemctl got $*"', 0o755)
    server.env["PATH"] = f"{server.path('/bin')}:{server.env['PATH']}"
    sandbox.metadata = {"rabbit": {"password": "first-word"}, "hosts": [{"ip": "192.0.2.1"}]}
    assert "systemctl got restart nova-compute" in server.once().stderr
    rendered = server.path("/etc/nova/nova.conf")
    assert rendered.read_text() == "[DEFAULT]\nrabbit_password = first-word\npeer = 192.0.2.1\n"
    assert stat.S_IMODE(rendered.stat().st_mode) == 0o600

    sandbox.metadata = {**sandbox.metadata, "unused": 1}
    assert "systemctl" not in server.once().stderr
    sandbox.metadata = {**sandbox.metadata, "rabbit": {"password": "second-word"}}
    assert "+rabbit_password = ***" in server.run("render").stdout
    assert "systemctl got restart" in server.once().stderr
