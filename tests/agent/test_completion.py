"""What the stack is told, and when."""

import pytest

from tests.fakes.messages import Reply
from tests.harness import eventually, wait_for_polls


def said(sandbox):
    return [(signal.success, signal.reason) for signal in sandbox.signals]


def refuse_signals(sandbox, status):
    sandbox.intercept = lambda request, _: Reply(status) if request.method != "GET" else None


@pytest.fixture
def handle(sandbox):
    sandbox.metadata = {"a": 1, "completion-handle": sandbox.new_handle()}
    return sandbox.metadata["completion-handle"]


def test_every_kind_of_handle_hears_success_and_failure(server, sandbox):
    kinds = ("aws", "swift", "token", "cfn", "heat", "zaqar")
    sandbox.metadata = {"handles": {kind: sandbox.new_handle(kind) for kind in kinds}}
    server.configure(completion={"path": "handles.*"})
    server.hook("10-a", 'printf one > "$COLLECTAGENT_OUTPUT"')
    server.hook("20-b", 'printf two > "$COLLECTAGENT_OUTPUT"')
    server.once()
    assert [(s.success, s.id, s.data) for s in sandbox.signals] == [
        (True, "server-1", "one\ntwo")
    ] * 6

    server.hook("20-b", "echo out of cheese >&2; exit 3")
    server.once(expect=1)
    assert said(sandbox)[6:] == [(False, "hook 20-b exited with status 3: out of cheese")] * 6


def test_with_no_hooks_success_says_so(server, sandbox, handle):
    server.once()
    assert said(sandbox) == [(True, "there are no hooks to run")]


def test_only_a_new_handle_is_signalled_again_and_it_runs_no_hook(server, sandbox, handle):
    server.hook("10-app")
    server.once()
    sandbox.metadata["a"] = 2
    server.once()
    sandbox.metadata["completion-handle"] = new = sandbox.new_handle()
    server.once()
    assert [signal.handle for signal in sandbox.signals] == [handle, new]
    assert server.ran == ["10-app"] * 2


def test_a_resource_that_does_not_exist_yet_is_waited_for(server, sandbox):
    sandbox.metadata = None
    server.hook("10-app")
    agent = server.start("--once")
    wait_for_polls(sandbox)
    assert server.runs == []
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    assert agent.wait() == 0
    assert said(sandbox) == [(True, "1 hook applied")]
    assert agent.log().count("does not exist yet") == 1
    assert "waiting for the cfn source" in agent.log()


def test_a_pasted_curl_command_needs_no_source(bare_server, sandbox):
    curl = sandbox.new_handle("token")["curl_cli"]
    bare_server.hook("10-app")
    bare_server.once("--handle", curl + """ --insecure --data-binary '{"id": "7", "data": "x"}'""")
    assert [(s.success, s.id, s.data) for s in sandbox.signals] == [(True, "7", "x")]
    assert bare_server.ran == ["10-app"]


def test_the_service_answers_a_handle_that_once_had_to_give_up_on(server, sandbox):
    curl = sandbox.new_handle("token")["curl_cli"]
    refuse_signals(sandbox, 502)
    assert "gave up" in server.once("--handle", curl, timeout=0.2, expect=4).stderr
    sandbox.intercept = None
    server.start()
    eventually(lambda: sandbox.signals)
    wait_for_polls(sandbox)
    assert len(sandbox.signals) == 1


def test_a_refused_handle_is_tried_once_unless_it_is_named_again(server, sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle(age=3600)}
    server.hook("10-app")
    assert "most likely expired" in server.once(expect=4).stderr
    sandbox.requests.clear()
    assert "most likely expired" in server.once(expect=4).stderr
    assert ([request.method for request in sandbox.requests], server.ran) == (["GET"], ["10-app"])
    server.once("--handle", sandbox.metadata["completion-handle"], expect=4)
    assert sandbox.requests[-1].method == "PUT"


def test_a_bad_handle_is_named_and_the_hooks_still_run(server, sandbox):
    sandbox.metadata = {"completion-handle": "0a1b2c"}
    server.hook("10-app")
    assert "completion-handle: that is not a handle" in server.once(expect=2).stderr
    assert "not a handle" in server.run("status", expect=2).stdout
    assert server.ran == ["10-app"]


def test_the_service_gives_a_failing_hook_time_and_a_new_handle_a_new_try(server, sandbox, handle):
    server.configure(completion={"fail_after": "1h"})
    server.hook("10-flaky", '[ -e "$COLLECTAGENT_ROOT/mended" ]')
    agent = server.start()
    eventually(lambda: len(server.runs) >= 3)
    assert sandbox.signals == []
    agent.terminate()
    agent.wait()

    # From here, only news or a new handle can end the back-off within the test's life.
    server.configure(completion={"fail_after": 0.1}, polling_interval=3600)
    agent = server.start()
    eventually(lambda: sandbox.signals)
    server.write("mended", "")
    sandbox.metadata["completion-handle"] = new = sandbox.new_handle()
    eventually(lambda: len(sandbox.signals) == 2)
    assert [(s.handle, s.success) for s in sandbox.signals] == [(handle, False), (new, True)]


def test_a_hooks_own_signal_stands_in_for_the_cycles(server, sandbox, handle):
    server.hook("10-app", "collectagent signal --failure --reason 'not today' --data d")
    server.once()
    server.once()
    assert said(sandbox) == [(False, "not today")]

    server.hook("10-app")
    server.once()
    assert said(sandbox)[1:] == [(True, "1 hook applied")]


def test_a_list_of_handles_is_signalled_by_the_cycle_and_by_hand(server, sandbox):
    both = [sandbox.new_handle(), sandbox.new_handle()]
    sandbox.metadata = {"completion-handle": both}
    server.hook("10-app")
    server.once()
    server.run("signal", "--failure")
    heard = sorted((signal.handle, signal.success) for signal in sandbox.signals)
    assert heard == sorted((handle, success) for handle in both for success in (True, False))


def test_a_hooks_undelivered_signal_is_taken_over_by_the_agent(server, sandbox, handle):
    server.hook("10-app", "collectagent signal --data mine --timeout 0; [ $? = 4 ]")
    refuse_signals(sandbox, 502)
    server.once(timeout=0, expect=4)
    sandbox.intercept = None
    server.once()
    assert [signal.data for signal in sandbox.signals] == ["mine"]
