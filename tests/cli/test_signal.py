from tests.fakes.messages import Reply


def test_an_explicit_handle_needs_no_source_and_no_writable_state(bare_server, sandbox):
    curl = sandbox.new_handle("token")["curl_cli"]
    state = bare_server.write("a-file", "") / "state"
    bare_server.run("signal", "--handle", curl, "--state-dir", state, "--id", "x", "--data", "d")
    bare_server.run("signal", "--handle", curl, "-e", "7")
    bare_server.run(
        "signal", "--handle", curl + """ --data-binary '{"status": "FAILURE", "reason": "r"}'"""
    )
    assert [(s.success, s.id, s.reason, s.data) for s in sandbox.signals] == [
        (True, "x", "signalled by hand", "d"),
        (False, "server-1", "exited with status 7", ""),
        (False, "server-1", "r", ""),
    ]


def test_without_a_handle_it_asks_the_metadata_and_masks_the_reason(server, sandbox):
    sandbox.metadata = {"db_password": "marker-secret", "completion-handle": sandbox.new_handle()}
    server.run("signal", "--failure", "--reason", "marker-secret is wrong")
    assert [(s.success, s.reason) for s in sandbox.signals] == [(False, "*** is wrong")]


def test_what_it_cannot_deliver_is_left_for_the_service(server, sandbox):
    sandbox.intercept = lambda request, _: Reply(502) if request.method != "GET" else None
    done = server.run("signal", "--handle", sandbox.new_handle(), "--timeout", "0.3", expect=4)
    assert "answered 502" in done.stderr.splitlines()[-1]
    assert len(sandbox.requests) > 1
    sandbox.intercept = None
    server.once()
    assert [signal.success for signal in sandbox.signals] == [True]
