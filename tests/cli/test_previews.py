"""`--once --dry-run` and `render`."""

from tests.harness import deployment


def files_under(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_a_dry_run_says_what_a_real_one_then_does_and_changes_nothing(server, sandbox):
    sandbox.metadata = {"a": 1, "b": 1}
    server.write("/etc/collectagent/templates/etc/a.conf", "{{a}}")
    server.hook("10-a", watch="a, /etc/a.conf")
    server.hook("20-b", watch="b")
    server.once("--dry-run")
    assert not server.state.exists()
    server.once()
    assert server.once("--dry-run").stdout == "nothing to do\n"

    sandbox.metadata |= {"a": 2, "completion-handle": sandbox.new_handle()}
    sandbox.metadata["deployments"] = [deployment(sandbox, "d", "true")]
    before = files_under(server.root)
    *steps, signal = server.once("--dry-run").stdout.splitlines()
    assert steps == [
        f"would render {server.path('/etc/a.conf')} (content)",
        "would run hook 10-a (change: a, /etc/a.conf)",
        "would run deployment d",
    ]
    assert signal.startswith("would signal SUCCESS to handle-")
    assert (files_under(server.root), sandbox.signals) == (before, [])
    server.once()
    assert (server.ran[2:], len(sandbox.signals)) == (["10-a"], 2)


def test_a_dry_run_that_cannot_plan_exits_3(server, sandbox):
    sandbox.metadata = None
    assert "nothing would run" in server.once("--dry-run", expect=3).stdout


def test_render_shows_a_masked_diff_and_writes_nothing(server, sandbox):
    sandbox.metadata = {"port": 2, "db": {"password": "new-marker"}}
    server.write(
        "/etc/collectagent/templates/etc/a.conf", "port = {{port}}\npassword = {{db.password}}\n"
    )
    server.write("/etc/a.conf", "port = 1\npassword = old-marker\n")
    before = files_under(server.root)
    assert server.run("render").stdout.splitlines()[3:] == [
        "-port = 1",
        "-password = ***",
        "+port = 2",
        "+password = ***",
    ]
    assert files_under(server.root) == before
