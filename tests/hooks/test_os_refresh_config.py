import json
import os

import pytest


def test_the_drop_in_runs_the_scripts_and_a_rollback_runs_them_again(shipped, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # Without a real one that pip has installed.
    kit, good = shipped("os-refresh-config"), {"name": "$(touch ran)"}
    script = 'cp "$OS_CONFIG_FILES" "$COLLECTAGENT_ROOT/seen"; ! grep -q broken "$OS_CONFIG_FILES"'
    kit.write("/usr/libexec/os-refresh-config/configure.d/10-copy", f"#!/bin/sh\n{script}", 0o755)
    assert kit.run(before=good, after={"name": "broken"}).signal.status == "FAILURE"
    assert kit.run(good).signal.status == "SUCCESS"
    assert json.loads(kit.read("/seen")) == good


@pytest.mark.parametrize(("code", "status"), [(0, "applied"), (1, "failed"), (11, "not ready")])
def test_the_real_tool_comes_first_and_its_busy_lock_is_no_failure(shipped, code, status):
    kit = shipped("os-refresh-config")
    kit.fake("os-refresh-config", f"exit {code}")
    assert (kit.run({}).status, kit.calls) == (status, [["os-refresh-config"]])
