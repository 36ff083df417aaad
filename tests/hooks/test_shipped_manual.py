"""The examples in docs/shipped.md."""

import re
from pathlib import Path

import yaml

PAGE = (Path(__file__).parents[2] / "docs/shipped.md").read_text("utf-8")
FILES = dict(re.findall(r"<!-- file: (\S+) -->\n```\w*\n(.*?)```", PAGE, re.DOTALL))


def test_the_shipped_hooks_take_the_example_metadata(shipped):
    for name in ("etc-hosts", "environment-file", "restart-units"):
        kit = shipped(name)
    kit.fake("systemctl")
    kit.write("/etc/collectagent/restart-units.conf", FILES["restart-units.conf"])
    assert kit.run(yaml.safe_load(FILES["metadata.yaml"])).signal.status == "SUCCESS"
    assert "10.0.0.5 db\n10.0.0.6 mq mq.example.com\n" in kit.read("/etc/hosts")
    assert 'GREETING="it\'s \\"\\$5\\""\nWORKERS="4"\n' in kit.read("/etc/collectagent/environment")
    assert [call for call in kit.calls if "restart" in call] == [
        ["systemctl", "restart", "app.service"]
    ]


def test_the_example_units_are_checked(hook_kit, by_hand):
    hook_kit.fake("systemctl", "echo ActiveState=active")
    hook_kit.write("/etc/collectagent/health-units.conf", FILES["health-units.conf"])
    assert by_hand("health/10-units-active").returncode == 0
    assert [call[-1] for call in hook_kit.calls] == FILES["health-units.conf"].split()
