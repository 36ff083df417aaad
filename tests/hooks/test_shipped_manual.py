"""The examples for the shipped hooks in the manual."""

import re
from pathlib import Path

import yaml

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text("utf-8") for name in ("hooks.md", "safe-changes.md"))
FILES = dict(re.findall(r"<!-- file: (\S+) -->\n```\w*\n(.*?)```", PAGE, re.DOTALL))


def test_the_shipped_hooks_take_the_example_metadata(shipped):
    for name in ("etc-hosts", "environment-file", "restart-units"):
        kit = shipped(name)
    kit.fake("systemctl")
    kit.write("/etc/collectagent/restart-units.conf", FILES["restart-units.conf"])
    assert kit.run(yaml.safe_load(FILES["metadata.yaml"])).signal.status == "SUCCESS"
    assert "10.0.0.5 db\n10.0.0.6 mq mq.example.com\n" in kit.read("/etc/hosts")
    assert 'WORKERS="4"\n' in kit.read("/etc/collectagent/environment")
    assert [call for call in kit.calls if "restart" in call] == [
        ["systemctl", "restart", "app.service"]
    ]
