"""Fifty agents, with the default schedule, on one stack of real Heat. It takes several minutes."""

import contextlib
import json
import time

import pytest

from tests.cloud.proxy import Proxy
from tests.fakes.messages import HANG_UP, Reply
from tests.interop.cloud import DEVCLOUD, eventually
from tests.interop.guest import Guest

HOSTS = [f"host-{number}" for number in range(50)]
OUTAGE = 120
PATIENCE = 300
# Reports the user name, which changes with the password: a signal's data is for all to read.
HOOK = """
    printf %s "$(grep -o 'user-[0-9]' "$COLLECTAGENT_METADATA")" > "$COLLECTAGENT_OUTPUT"
    while [ -e "$COLLECTAGENT_ROOT/hold" ]; do sleep 1; done
"""


class FailingProxy(Proxy):
    def __init__(self):
        super().__init__()
        self.down = False
        self.lost_signals = []
        self.accepted_signals = []

    def _relay(self, request, client):
        is_signal = request.method == "PUT"
        if self.down:
            self.lost_signals += [json.loads(request.body)["UniqueId"]] if is_signal else []
            return Reply(503, b"<html>No server is available</html>") if is_signal else HANG_UP
        reply = super()._relay(request, client)
        if is_signal and reply.status == 200:
            self.accepted_signals.append(json.loads(request.body)["UniqueId"])
        return reply


@pytest.fixture
def stack(cloud, tmp_path):
    """The compute stack, made to wait for all of its servers on each update too."""
    template = tmp_path / "fleet.yaml"
    compute = (DEVCLOUD / "templates/compute.yaml").read_text()
    handle = "AWS::CloudFormation::WaitConditionHandle"
    template.write_text(compute.replace(handle, "OS::Heat::UpdateWaitConditionHandle"))
    return cloud.create(template, Count=len(HOSTS), RabbitUserName="user-1")


@pytest.fixture
def proxy():
    with FailingProxy() as proxy:
        yield proxy


@pytest.fixture
def fleet(cloud, stack, proxy, tmp_path):
    boot_data = stack.boot_metadata("NovaCompute0Config")
    with contextlib.ExitStack() as running:
        guests = [Guest(tmp_path / host, host, boot_data, cloud.cfn_url) for host in HOSTS]
        for guest in guests:
            running.callback(guest.close)
            guest.hook("50-rabbit", HOOK)
            guest.write("/etc/collectagent/collectagent.yaml", f"http_proxy: {proxy.origin}\n")
            guest.agent = guest.start()
        yield guests


def test_fifty_agents_complete_a_stack_an_update_and_an_outage(stack, proxy, fleet):
    def update(number):
        stack.update(RabbitUserName=f"user-{number}", RabbitPassword=f"password-{number}")

    def check(number, status):
        shown = stack.wait(PATIENCE)
        assert shown["status"] == status, shown["reason"]
        heard = json.loads(shown["outputs"]["CompletionData"])
        assert heard == dict.fromkeys(HOSTS, f"user-{number}")
        assert [len(guest.runs) for guest in fleet] == [number] * len(HOSTS)

    check(1, "CREATE_COMPLETE")
    update(2)
    check(2, "UPDATE_COMPLETE")

    # Heat goes away while every hook is running, so that all fifty signals have to outlast it.
    holds = [guest.write("hold", "") for guest in fleet]
    update(3)
    eventually(lambda: all(len(guest.runs) == 3 for guest in fleet), "fifty hooks", PATIENCE)
    proxy.down = True
    proxy.accepted_signals.clear()
    for hold in holds:
        hold.unlink()
    time.sleep(OUTAGE)
    assert set(proxy.lost_signals) == set(HOSTS)
    assert stack.status == "UPDATE_IN_PROGRESS"
    proxy.down = False
    check(3, "UPDATE_COMPLETE")

    eventually(lambda: len(proxy.accepted_signals) >= len(HOSTS), "the last signal's reply")
    assert sorted(proxy.accepted_signals) == sorted(HOSTS)
    assert [guest.agent.poll() for guest in fleet] == [None] * len(HOSTS)
    assert not any("Traceback" in guest.agent.log() for guest in fleet)
