"""A signal that cannot arrive says why, and one that can arrive does."""

import json
import re
import time

import pytest

from tests.fakes.messages import HANG_UP, Reply
from tests.harness import deployment, eventually, wait_for_polls
from tests.promises.looks import heard, lines, out_of_order


@pytest.mark.parametrize(("minutes", "warnings"), [(1, 0), (13, 1)])
def test_a_handle_near_its_expiry_gets_a_warning_while_a_hook_runs(
    server, sandbox, minutes, warnings
):
    server.hook("10-slow", "sleep 0.2")
    sandbox.metadata = {"completion-handle": sandbox.new_handle(age=minutes * 60)}
    found = lines(server.once().stderr, "warning")
    assert len(found) == warnings
    assert all("expires after 15" in line and "auth_ttl" in line for line in found)


def test_a_deployments_url_near_its_expiry_gets_the_warning_too(server, sandbox):
    entry = deployment(sandbox, "slow", "sleep 0.2")
    [url] = [item for item in entry["inputs"] if item["name"] == "deploy_signal_id"]
    signed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 13 * 60))
    url["value"] = re.sub("Timestamp=[^&]*", f"Timestamp={signed}", url["value"])
    sandbox.metadata = {"deployments": [entry]}
    [warning] = lines(server.once(timeout=0, expect=4).stderr, "warning")
    assert "expires after 15" in warning


def test_an_expired_handle_is_named_as_the_cause_once_and_reruns_nothing(server, sandbox):
    server.hook("10-app")
    sandbox.metadata = {"completion-handle": sandbox.new_handle(age=16 * 60)}
    [error] = lines(server.once(expect=4).stderr, "error")
    assert "most likely expired" in error
    assert "16 minutes ago" in error
    assert "most likely expired" in server.run("status", expect=4).stdout

    sandbox.requests.clear()
    server.launch()
    wait_for_polls(sandbox)
    assert {request.method for request in sandbox.requests} == {"GET"}
    assert (lines(server.log(), "error"), server.ran) == ([], ["10-app"])


def test_a_young_handle_that_is_refused_is_not_blamed_on_its_age(server, sandbox):
    altered = sandbox.new_handle().replace("Signature=", "Signature=x")
    sandbox.metadata = {"completion-handle": altered}
    [error] = lines(server.once(timeout=0.5, expect=4).stderr, "error")
    assert "altered" in error
    assert "most likely expired" not in error


def test_a_403_on_a_poll_lists_its_causes(server, sandbox):
    sandbox.metadata = None
    log, status = server.once(timeout=0, expect=3).stderr, server.run("status", expect=3).stdout
    for cause in ("does not exist yet", "AccessPolicy", "access key", "default policy"):
        assert cause in log
        assert cause in " ".join(status.split())


def test_status_fails_on_a_server_that_has_never_polled(server):
    assert "never polled" in server.run("status", expect=3).stdout


@pytest.mark.parametrize("kind", ["aws", "token", "s3"])
def test_a_reason_of_any_size_or_encoding_fits_and_keeps_its_tail(server, sandbox, kind):
    noise = server.write("/noise", '日本語 "🙂"\n'.encode() * 1000 + b"\xff\0\x01" * 1000)
    server.hook("10-noisy", f"cat '{noise}'; echo the last words; exit 1")
    sandbox.metadata = {"completion-handle": sandbox.new_handle(kind)}
    server.once(expect=1)
    [failure] = sandbox.signals
    assert not failure.success
    assert failure.reason.startswith("hook 10-noisy exited with status 1")
    assert failure.reason.endswith("the last words")
    assert len(sandbox.requests[-1].body) <= 4096


def test_a_deployment_that_prints_2_mib_is_signalled_with_its_tail(server, sandbox):
    script = "yes 日本語$(printf %0500d) | head -c 2097152; echo the last words"
    sandbox.metadata = {"deployments": [deployment(sandbox, "verbose", script)]}
    server.once()
    assert sandbox.signals[0].body["deploy_stdout"].endswith("the last words\n")
    assert len(json.dumps(sandbox.signals[0].body)) < 2**20


def test_a_signal_outlasts_a_reset_a_503_and_restarts(server, sandbox):
    server.hook("10-app")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    for trouble in (HANG_UP, Reply(503)):
        sandbox.intercept = lambda request, _, t=trouble: None if request.method == "GET" else t
        assert "SUCCESS for handle-" in server.once(timeout=0, expect=4).stderr
    out_of_order(sandbox, polls=True)
    server.once(timeout=0, expect=3)
    assert (heard(sandbox), server.ran) == (["SUCCESS"], ["10-app"])


@pytest.mark.parametrize("command", ["signal --handle", "cfn-signal"])
def test_a_signal_that_a_deployment_script_could_not_send_is_retried(server, sandbox, command):
    flags = "--id server-1 --timeout 0.1 --data own"
    script = f"collectagent {command} '{sandbox.new_handle()}' {flags}; true"
    sandbox.metadata = {
        "deployments": [deployment(sandbox, "setup", script, transport="NO_SIGNAL")]
    }
    out_of_order(sandbox, signals=True)
    server.once(timeout=0, expect=4)
    out_of_order(sandbox)
    server.once()
    assert [signal.data for signal in sandbox.signals] == ["own"]


def test_an_unrelated_change_sends_no_new_signal(server, sandbox):
    server.hook("10-app")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.launch()
    eventually(lambda: sandbox.signals)
    sandbox.metadata = {**sandbox.metadata, "port": 1}
    eventually(lambda: len(server.ran) == 2)
    wait_for_polls(sandbox)
    assert heard(sandbox) == ["SUCCESS"]


def test_a_hooks_own_unsent_success_is_withdrawn_when_that_hook_becomes_due(server, sandbox):
    server.hook("10-first", '! grep -q broken "$COLLECTAGENT_METADATA"')
    server.hook("20-signals", "collectagent signal --timeout 0; true")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    out_of_order(sandbox, signals=True)
    server.once(timeout=0, expect=4)
    out_of_order(sandbox)
    sandbox.metadata = {**sandbox.metadata, "data": "broken"}
    server.once(expect=1)
    assert heard(sandbox) == ["FAILURE"]
