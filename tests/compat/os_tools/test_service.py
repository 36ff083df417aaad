"""os-collect-config left running."""

import json
import signal

from tests.compat.os_tools.old_server import CONF, RECORD
from tests.harness import eventually, wait_for_polls

TEMPLATE = f"""\
[DEFAULT]
command = {RECORD}; os-refresh-config
polling_interval = 600
min_polling_interval = 600
collectors = request
[request]
metadata_url = {{{{os-collect-config.request.metadata_url}}}}
"""


def test_the_stock_bootstrap_polls_at_once_and_again_after_the_stub_is_put_back(old, sandbox):
    block = sandbox.block("request")
    sandbox.metadata = {"deployments": [{"name": "real", "config": {}}]}
    boot = {"os-collect-config": block, "deployments": []}
    old.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(boot))
    old.write(f"/usr/libexec/os-apply-config/templates{CONF}", TEMPLATE)
    old.write("/usr/libexec/os-refresh-config/configure.d/20-apply", "os-apply-config", 0o755)
    for attempt in (1, 2):
        # The default collectors, with a metadata service that is the sandbox's.
        stub = {"ec2": {"metadata_url": f"{sandbox.origin}/absent"}}
        slow = {"polling_interval": 600, "min_polling_interval": 600}
        old.configure(stub, f"{RECORD}; os-refresh-config", **slow)
        agent = old.start()
        eventually(lambda: agent.log().count("command succeeded") == 2)  # noqa: B023
        agent.terminate()
        assert agent.wait() == 0
        assert old.calls == [["heat_local.json"], ["request.json", "real.json"]] * attempt


def test_a_script_that_edits_the_cache_does_not_make_the_command_run_again(old, sandbox):
    sandbox.metadata = {"a": 1}
    old.configure(sandbox.block(), f"{RECORD}; echo {{}} > $$OS_CONFIG_FILES")
    old.start()
    eventually(lambda: old.calls)
    wait_for_polls(sandbox)
    (old.cache / "cfn.json.last").write_text("{}")
    wait_for_polls(sandbox)
    assert (len(old.calls), old.cached("cfn.json")) == (1, {"a": 1})


def test_sighup_during_the_command_is_obeyed_after_it_and_not_inherited(old, sandbox):
    command = f"{RECORD}; grep SigIgn /proc/self/status; kill -HUP $$PPID"
    old.configure(sandbox.block(), command, polling_interval=600, min_polling_interval=600)
    agent = old.start()
    eventually(lambda: len(sandbox.requests) == 2)
    ignored = int(agent.log().partition("SigIgn:")[2].split()[0], 16)
    assert not ignored & (1 << signal.SIGHUP - 1 | 1 << signal.SIGPIPE - 1)
    sandbox.metadata = {"a": 1}
    agent.send_signal(signal.SIGHUP)
    eventually(lambda: len(old.calls) == 2)


def test_a_broken_file_leaves_the_earlier_settings_in_force_and_force_works_beside_it(old, sandbox):
    agent = old.start()
    eventually(lambda: old.calls)
    old.run("--force")
    wait_for_polls(sandbox)
    assert len(old.calls) == 2
    old.write(CONF, "[DEFAULT\n")
    eventually(lambda: "earlier settings stay in force" in agent.log())
    sandbox.metadata = {"a": 1}
    eventually(lambda: len(old.calls) == 3)
