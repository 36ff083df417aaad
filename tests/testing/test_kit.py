import logging
import os
import subprocess
import sys
import textwrap

import pytest

from collectagent.testing import Kit


@pytest.fixture
def script(tmp_path, hook_kit):
    def install(body, name="10-hook", mode=0o755):
        path = tmp_path / name
        path.write_text("#!/bin/sh\n" + textwrap.dedent(body))
        path.chmod(mode)
        hook_kit.install(path)
        return path

    return install


def test_a_watched_change_gives_reason_changes_log_output_and_signal(hook_kit, script):
    script("""
        # collectagent-watch: db
        echo "port is $(collectagent get db.port)"
        printf done > "$COLLECTAGENT_OUTPUT"
    """)
    result = hook_kit.run(before={"db": {"port": 1}}, after={"db": {"port": 2}})
    assert (result.due, result.reason, result.status) == (True, "change", "applied")
    assert result.changes == [("db.port", "changed", 1, 2)]
    assert "10-hook: port is 2\n" in result.log
    assert result.output == "done"
    assert result.signal == ("SUCCESS", "1 hook applied", "done", "test-server")


def test_a_change_elsewhere_leaves_the_hook_alone_and_is_still_answered(hook_kit, script):
    script("# collectagent-watch: db")
    result = hook_kit.run(before={"db": 1, "mq": 1}, after={"db": 1, "mq": 2})
    assert (result.due, result.ran, result.signal.status) == (False, [], "SUCCESS")


def test_the_server_remembers_through_edits_reboots_and_force(hook_kit, script):
    script("# collectagent-on: change, boot")
    reasons = [hook_kit.run({}).reason, hook_kit.run({}).reason]
    hook_kit.reboot()
    reasons += [hook_kit.run({}).reason, hook_kit.run({}, force=True).reason]
    script("true")
    assert [*reasons, hook_kit.run({}).reason] == ["first", "", "boot", "force", "edited"]


def test_a_failure_holds_back_the_next_hook_and_a_rollback_retries(hook_kit, script):
    script('grep -q good "$COLLECTAGENT_METADATA" || { echo no; exit 3; }', "10-first")
    script("true", "20-second")
    result = hook_kit.run(before={"a": "good"}, after={"a": "bad"})
    assert result.signal[:2] == ("FAILURE", "hook 10-first exited with status 3: no")
    assert (result["20-second"].due, result.ran) == (True, ["10-first"])
    with pytest.raises(LookupError, match="10-first, 20-second"):
        _ = result.due
    undone = hook_kit.run({"a": "good"})
    assert undone["10-first"].reason == "retry"
    assert undone["10-first"].changes == [("a", "changed", "bad", "good")]
    assert undone.signal.status == "SUCCESS"


def test_a_hook_that_is_not_ready_signals_nothing(hook_kit, script):
    script("exit 75")
    result = hook_kit.run({})
    assert (result.status, result.signal) == ("not ready", None)


def test_a_before_that_cannot_be_applied_fails_the_test(hook_kit, script):
    script("echo broken; exit 1")
    with pytest.raises(AssertionError, match="10-hook: broken"):
        hook_kit.run(before={}, after={"a": 1})


def test_a_missing_run_bit_fails_as_on_a_server(hook_kit, script):
    script("true", mode=0o644)
    result = hook_kit.run({})
    assert (result.due, result.ran, result.signal.status) == (True, [], "FAILURE")
    assert "not executable" in result.error


def test_a_checkout_that_others_own_or_can_write_and_an_absent_user_do_not_matter(tmp_path):
    hook = tmp_path / "10-hook"
    hook.write_text("#!/bin/sh\n# collectagent-user: no-such-user\n")
    for path in (hook, tmp_path):
        path.chmod(0o777)
    if os.geteuid() == 0:
        os.chown(hook, 12345, 12345)
    umask = os.umask(0)
    try:
        with Kit() as kit:
            kit.install(tmp_path)
            assert kit.run({}).status == "applied"
    finally:
        assert os.umask(umask) == 0
    assert not kit.root.exists()


def test_templates_render_under_the_root_without_their_owner(hook_kit, script, tmp_path):
    (tmp_path / "tree/etc").mkdir(parents=True)
    (tmp_path / "tree/etc/app.conf").write_text("port={{port}}\n")
    (tmp_path / "tree/etc/app.conf.oac").write_text("mode: 0640\nowner: nova\ngroup: nova\n")
    hook_kit.templates(tmp_path / "tree")
    script("# collectagent-watch: /etc/app.conf")
    result = hook_kit.run(before={"port": 1}, after={"port": 2})
    assert hook_kit.read("/etc/app.conf") == "port=2\n"
    assert hook_kit.path("/etc/app.conf").stat().st_mode & 0o777 == 0o640
    assert [change[:2] for change in result.changes] == [("/etc/app.conf", "changed")]
    assert not hook_kit.run({"port": 2, "other": 1}).due


def test_real_metadata_reaches_no_server_and_runs_no_deployment(hook_kit, script, sandbox):
    script(f"""
        collectagent signal --handle '{sandbox.url}/v1/waitcondition/x' --id other
        collectagent signal --failure --reason 'no disk' --data 7
    """)
    deployment = {"id": "1", "name": "d", "group": "script", "inputs": [], "outputs": []}
    metadata = {
        "os-collect-config": sandbox.block(),
        "completion-handle": f"{sandbox.url}/v1/waitcondition/y",
        "deployments": [{**deployment, "config": f"touch {hook_kit.path('/deployed')}"}],
    }
    result = hook_kit.run(metadata)
    assert result.signal == ("FAILURE", "no disk", "7", "test-server")
    assert result.other_signals == [("SUCCESS", "signalled by hand", "", "other")]
    assert not sandbox.requests
    assert not hook_kit.path("/deployed").exists()
    assert not hook_kit.run({**metadata, "completion-handle": f"{sandbox.url}/z"}).due


def test_fakes_note_their_exact_words(hook_kit, script):
    hook_kit.fake("systemctl", '[ "$1" = restart ]')
    script("systemctl restart 'a b' '' && ! systemctl")
    assert hook_kit.run(before={}, after={"a": 1}).status == "applied"
    assert hook_kit.calls == [["systemctl", "restart", "a b", ""], ["systemctl"]]


def test_settings_apply_and_secrets_are_masked(hook_kit, script):
    hook_kit.configure(ignore=["stamp"])
    script('cat "$COLLECTAGENT_METADATA"')
    first = hook_kit.run({"password": "correct-horse", "stamp": 1})
    assert "stamp" in first.log
    assert "correct-horse" not in first.log
    assert not hook_kit.run({"password": "correct-horse", "stamp": 2}).due


def test_a_run_leaves_this_process_as_it_was(hook_kit, script):
    logger = logging.getLogger("collectagent")
    before = dict(os.environ), list(logger.handlers), logger.level, logger.propagate
    script("true")
    hook_kit.run({})
    assert (dict(os.environ), logger.handlers, logger.level, logger.propagate) == before


@pytest.fixture
def pooled(hook_kit, script, tmp_path):
    """It has a drain hook and a health check, and has applied port 1."""
    script("# collectagent-stage: drain\npool $COLLECTAGENT_REASON", "10-pool")
    script("serve $(collectagent get port)", "20-web")
    (tmp_path / "up").write_text("#!/bin/sh\n! test -e $COLLECTAGENT_ROOT/down\n")
    (tmp_path / "up").chmod(0o755)
    hook_kit.health_checks(tmp_path / "up")
    hook_kit.fake("pool")
    hook_kit.fake("serve", "rm -f $COLLECTAGENT_ROOT/down")
    hook_kit.run({"port": 1})
    return hook_kit


def calls(kit):
    return ", ".join(map(" ".join, kit.calls))


def test_a_change_drains_is_watched_and_is_undone_when_it_fails_late(pooled):
    assert pooled.run({"port": 2}).signal.status == "SUCCESS"
    assert calls(pooled) == "pool drain, serve 2, pool rejoin"
    assert (pooled.watch().rolled_back, calls(pooled)) == (False, "")
    pooled.write("/down", "")
    result = pooled.watch()
    assert (result.rolled_back, result.drained, result.signal.status) == (True, False, "FAILURE")
    assert calls(pooled) == "pool drain, serve 1, pool rejoin"
    with pytest.raises(AssertionError, match="nothing is watched"):
        pooled.watch()


def test_a_change_can_cut_the_server_off(pooled):
    assert "cut the server off" in pooled.run({"port": 2}, cuts_off=True).signal.reason
    assert calls(pooled) == "pool drain, serve 2, serve 1, pool rejoin"


def test_a_change_can_be_rolled_back_by_hand(pooled):
    with pytest.raises(AssertionError, match="no earlier version"):
        pooled.rollback()
    pooled.run({"port": 2})
    assert "by hand: slow" in pooled.rollback("slow").signal.reason
    assert calls(pooled) == "pool drain, serve 1, pool rejoin"


def test_a_hook_of_another_user_is_given_as_little_as_on_a_server(hook_kit, script):
    script("""
        # collectagent-user: nova
        collectagent get | tr -d ' \\n'; echo
        collectagent signal --handle "$(collectagent get completion-handle)"
        collectagent signal -e 3
    """)
    result = hook_kit.run({"port": 1, "os-collect-config": {"cfn": {}}})
    assert '10-hook: {"port":1}' in result.log
    assert "is given no handles" in result.log
    assert result.signal[:2] == ("FAILURE", "exited with status 3")


def test_the_plugin_does_not_load_the_agent():
    code = "import sys, collectagent.testing.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in loaded if name.startswith(("collectagent", "requests", "yaml"))}
    assert ours == {"collectagent", "collectagent.testing", "collectagent.testing.plugin"}
