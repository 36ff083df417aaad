"""One test for each promise of docs/promises.md. The other files here press on them harder."""

import itertools
import json
import signal

from tests.fakes.messages import HANG_UP, Reply, text_reply
from tests.harness import eventually, wait_for_polls
from tests.promises.looks import files_in, heard, out_of_order

FAILS_WHILE_BROKEN = '[ ! -e "$COLLECTAGENT_ROOT/broken" ] || { echo no such table; exit 3; }'


def test_only_real_changes(server, sandbox):
    server.configure(ignore=["build.time"])
    server.hook(
        "10-meddler",
        'for f in "$COLLECTAGENT_METADATA" "$COLLECTAGENT_PREVIOUS" ${OS_CONFIG_FILES%:*}\n'
        'do echo \'{"edited": 1}\' > "$f"; done',
    )
    data = {"flag": True, "hosts": ["a", "b"], "build": {"time": 1}, "extra": "x"}

    def runs_after(metadata):
        sandbox.metadata, before = metadata, len(server.ran)
        server.once()
        return len(server.ran) - before

    assert runs_after(data) == 1
    assert runs_after(data) == 0
    assert runs_after(dict(reversed(data.items()))) == 0
    assert runs_after({**data, "build": {"time": 2}}) == 0
    server.reboot()
    assert runs_after(data) == 0
    sandbox.keys = {**sandbox.keys, "rotated-key": "rotated-secret"}
    assert runs_after({**data, "os-collect-config": sandbox.block()}) == 0
    moved = {**data, "os-collect-config": sandbox.block("request")}
    assert runs_after(moved) == 0
    spaced = Reply(200, json.dumps(moved, indent=7).encode())
    sandbox.intercept = lambda request, _: spaced if "temp_url_sig" in request.query else None
    assert runs_after(moved) == 0
    assert "temp_url_sig" in sandbox.requests[-1].query
    sandbox.intercept = None

    for change in ({"flag": 1}, {"flag": "1"}, {"hosts": ["b", "a"]}):
        moved = {**moved, **change}
        assert runs_after(moved) == 1, change
    assert runs_after({key: value for key, value in moved.items() if key != "extra"}) == 1


def test_no_change_is_lost(server, sandbox):
    server.hook("10-app", FAILS_WHILE_BROKEN)
    server.hook("20-later", watch="port")
    sandbox.metadata = {"port": 1}
    server.once()

    broken = server.write("/broken", "")
    sandbox.metadata = {"port": 2}
    server.once(expect=1)
    broken.unlink()
    sandbox.metadata = {"port": 1}
    server.once()
    undo = [{"path": "port", "kind": "changed", "old": 2, "new": 1}]
    assert server.runs[3:] == [["10-app", "retry", undo], ["20-later", "retry", []]]

    sandbox.metadata = {"port": 3}
    server.once(fault=("kill", 1, "before", ["spawn"]), expect=-signal.SIGKILL)
    server.once()
    assert server.ran[5:] == ["10-app", "20-later"]
    assert server.runs[-1][2] == [{"path": "port", "kind": "changed", "old": 1, "new": 3}]


def test_an_outage_is_not_a_change(server, sandbox):
    server.hook("10-app")
    server.write("/var/lib/os-collect-config/local-data/site", '{"local": 1}')
    sandbox.metadata = None
    server.once(timeout=0, expect=3)
    assert server.ran == []

    sandbox.metadata = {"remote": 1}
    server.once()
    no_metadata = b"<R><DescribeStackResourceResult><StackResourceDetail><Metadata/>"
    no_metadata += b"</StackResourceDetail></DescribeStackResourceResult></R>"
    for nonsense in (
        Reply(500),
        HANG_UP,
        Reply(200),
        text_reply(200, "?"),
        Reply(200, no_metadata),
    ):
        sandbox.intercept = lambda *_, reply=nonsense: reply
        server.once(timeout=0, expect=3)
    assert json.loads(server.run("get").stdout) == {"local": 1, "remote": 1}
    sandbox.intercept = None
    server.once()
    assert server.ran == ["10-app"]

    sandbox.metadata = {}
    server.once()
    assert server.runs[1][2] == [{"path": "remote", "kind": "removed", "old": 1, "new": None}]


def test_the_stack_hears_the_truth(server, sandbox):
    server.hook("10-app", FAILS_WHILE_BROKEN)
    sandbox.metadata = {"port": 1, "completion-handle": sandbox.new_handle()}
    out_of_order(sandbox, signals=True)
    server.once(timeout=0, expect=4)

    # The unsent SUCCESS is no longer true, and the hook has not yet had its say.
    out_of_order(sandbox)
    server.hook("10-app", "exit 75")
    server.once(timeout=0, expect=5)
    assert heard(sandbox) == []

    server.hook("10-app", FAILS_WHILE_BROKEN)
    broken = server.write("/broken", "")
    server.once(expect=1)
    assert sandbox.signals[0].reason == "hook 10-app exited with status 3: no such table"

    # It succeeds on stored data, which may be out of date.
    broken.unlink()
    out_of_order(sandbox, polls=True)
    server.once(timeout=0, expect=3)
    assert heard(sandbox) == ["FAILURE"]

    out_of_order(sandbox)
    server.once()
    server.once()
    assert heard(sandbox) == ["FAILURE", "SUCCESS"]
    assert {signal.id for signal in sandbox.signals} == {"server-1"}


def test_never_stuck(server, sandbox):
    server.configure(cfn={"timeout": 0.3})
    server.hook("10-stalls", "exec sleep 300", timeout=0.5)
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}

    def silence(_request, connection):
        sandbox.intercept = None
        connection.recv(1)  # Until the agent gives up.
        return HANG_UP

    sandbox.intercept = silence
    server.launch()
    eventually(lambda: sandbox.signals, "FAILURE", timeout=30)
    assert "hook 10-stalls timed out" in sandbox.signals[0].reason
    assert "did not answer" in server.log()

    server.hook("10-stalls")
    eventually(lambda: heard(sandbox)[-1] == "SUCCESS")
    server.write("/var/lib/collectagent/state.json", b"\0" * 100, 0o600)
    for nonsense in (
        {"completion-handle": [7, {"a": None}], "deployments": [None, {"id": {}}, "x"]},
        {"os-collect-config": {"collectors": 1, "cfn": {"path": {}}}, "deployments": "\ud800"},
    ):
        sandbox.metadata = nonsense
        wait_for_polls(sandbox)
    sandbox.metadata = {"completion-handle": (last := sandbox.new_handle())}
    eventually(lambda: sandbox.signals[-1].handle == last)
    assert "a fault in collectagent" not in server.log()


def test_secrets_stay_put(server, sandbox):
    key, secret = next(iter(sandbox.keys.items()))
    handle = sandbox.new_handle()
    markers = ["MARK-pass", "MARK-url", "MARK-listed", secret, handle.rpartition("Signature=")[2]]
    server.configure(secrets=["licence.serial"])
    server.hook(
        "10-leaky",
        'cat "$COLLECTAGENT_METADATA"; echo; echo MARK-pass MARK-url MARK-listed\n'
        f'echo {secret} >&2; printf MARK-pass > "$COLLECTAGENT_OUTPUT"; exit 1',
    )
    sandbox.metadata = {
        "db": {"password": "MARK-pass", "url": "mysql://nova:MARK-url@db/nova"},
        "licence": {"serial": "MARK-listed"},
        "completion-handle": handle,
        "plain": "in the open",
    }
    before = set(server.root.rglob("*"))
    log = server.once("-v", umask=0, expect=1).stderr
    [failure] = sandbox.signals
    assert "in the open" in log
    assert "in the open" in failure.reason
    assert failure.data == "MARK-pass"

    shown = [log, failure.reason]
    for words in ("status", "status --json", "history", "diff", "check", "--once --dry-run"):
        done = server.run("-v", *words.split(), expect=None)
        shown.append(done.stdout + done.stderr)
    for text, marker in itertools.product(shown, markers):
        assert marker not in text
    assert key not in log
    assert server.run("get", "db.password").stdout == "MARK-pass\n"

    for path in (server.state, *server.state.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600), path
    for path in set(files_in(server.root)) - before - set(files_in(server.state)):
        assert path.name == "runs" or b"MARK" not in path.read_bytes() or "forked" in path.name


def test_kind_to_the_cloud(bare_server, sandbox):
    bare_server.boot(sandbox.block("heat"))
    bare_server.configure(polling_interval=0.05, min_polling_interval=0.01)
    bare_server.hook("10-app")
    bare_server.launch("-v")
    wait_for_polls(sandbox, 12)
    assert (sandbox.logins, sandbox.connections) == (1, 1)

    asked = len(sandbox.requests)
    sandbox.intercept = lambda *_: Reply(429, headers={"Retry-After": "600"})
    eventually(lambda: bare_server.log().count("has asked for a pause") >= 5)
    assert len(sandbox.requests) - asked <= 2  # One may have been on its way.


def test_kind_to_the_cloud_in_asking_once_for_each_resource(server, sandbox):
    sandbox.resources = {"Config": {"a": {"x": 1}, "b": {"y": 2}}, "Other": {"z": 3}}
    server.configure(cfn={"path": ["Config.Metadata.a", "Config.Metadata.b", "Other.Metadata"]})
    server.hook("10-app")
    server.once()
    assert [r.query["LogicalResourceId"] for r in sandbox.requests] == ["Config", "Other"]
