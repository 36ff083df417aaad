"""Ten dependent deployments on real Heat: collectagent's defaults against an ideal agent.

The ideal agent pauses 0.1 s between polls and runs nothing. Both poll through one relay, which
counts. A run lasts from the server's boot data to the stack's completion.
"""

import contextlib
import json
import select
import socket
import socketserver
import statistics
import tempfile
import threading
import time
from collections import namedtuple
from urllib.parse import urlsplit

from bench.table import Table, spread
from tests.harness import Server
from tests.interop.cloud import Cloud, devcloud, eventually
from tests.protocol import detail, poll, send

MOST_RATIO, MOST_POLLS, IDLE_INTERVAL = 1.1, 30, 30
JITTER = 4
SETTLING = 80  # Seconds in which the pause grows, by scattered steps.
ROUNDS = 3

Run = namedtuple("Run", "seconds polls last_gap")


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to Heat's CFN API, and notes when each poll goes by."""

    daemon_threads = True

    def __init__(self, heat_url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1/"
        self.polls = []
        self._heat = "127.0.0.1", urlsplit(heat_url).port
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def last_gap(self):
        return self.polls[-1] - self.polls[-2]

    def server_close(self):
        self.shutdown()
        super().server_close()

    def finish_request(self, agent, _address):
        with socket.create_connection(self._heat) as heat, contextlib.suppress(ConnectionError):
            for end in (agent, heat):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (end := select.select([agent, heat], [], [])[0][0]).recv(65536):
                if end is agent and b"Action=DescribeStackResource" in data:
                    self.polls.append(time.monotonic())
                (heat if end is agent else agent).sendall(data)


@contextlib.contextmanager
def ideal_agent(boot, url):
    block, stop = {**boot["os-collect-config"]["cfn"], "metadata_url": url}, threading.Event()

    def work():
        done = set()
        while not stop.is_set():
            for deployment in json.loads(detail(poll(block), "Metadata"))["deployments"]:
                if deployment["id"] not in done:
                    done.add(deployment["id"])
                    inputs = {item["name"]: item["value"] for item in deployment["inputs"]}
                    result = {"result": str(int(inputs["value"]) + 1)}
                    send("POST", inputs["deploy_signal_id"], result)
            stop.wait(0.1)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def our_agent(boot, url):
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Server(root)) as server:
        server.boot(boot["os-collect-config"])
        settings = {"cfn": {"metadata_url": url}}
        server.write("/etc/collectagent/collectagent.yaml", json.dumps(settings))
        server.start()
        yield


def run_chain(cloud, relay, agent, *, watch_idle=False):
    stack = cloud.create("chain10.yaml")
    boot = stack.boot_metadata("server")
    relay.polls.clear()
    start = time.monotonic()
    with agent(boot, relay.url):
        eventually(lambda: stack.status != "CREATE_IN_PROGRESS", "the chain to end", 300)
        seconds, polls = time.monotonic() - start, len(relay.polls)
        if watch_idle:
            settled = time.monotonic() + SETTLING
            eventually(lambda: relay.polls[-2] > settled, "two idle polls", 8 * IDLE_INTERVAL)
    assert stack.outputs("CREATE_COMPLETE") == {"result": "10"}
    stack.delete()
    return Run(seconds, polls, relay.last_gap)


def rounds(count, *, watch_idle=False):
    """The ideal agent's runs, and ours. They take turns."""
    ideal, ours = [], []
    with devcloud_up(), contextlib.closing(Cloud()) as cloud, Relay(cloud.cfn_url) as relay:
        for number in range(1, count + 1):
            ideal.append(run_chain(cloud, relay, ideal_agent))
            is_watched = watch_idle and number == count
            ours.append(run_chain(cloud, relay, our_agent, watch_idle=is_watched))
    return ideal, ours


def run():
    ideal, ours = rounds(ROUNDS, watch_idle=True)
    table = Table("Measure", "Ideal agent", "collectagent", "Target")
    times = [[each.seconds for each in runs] for runs in (ideal, ours)]
    table.add(f"Time, {ROUNDS} runs each", *(spread(samples, "s") for samples in times), "")
    ratio = statistics.median(times[1]) / statistics.median(times[0])
    target = f"at most {MOST_RATIO}"
    table.judge("Ratio of the medians", 1, f"{ratio:.2f}", target=target, met=ratio <= MOST_RATIO)
    polls = [max(each.polls for each in runs) for runs in (ideal, ours)]
    target = f"at most {MOST_POLLS}"
    table.judge("Most polls in a run", *polls, target=target, met=polls[1] <= MOST_POLLS)
    gap, target = ours[-1].last_gap, f"{IDLE_INTERVAL} ± {JITTER} s"
    relaxed = abs(gap - IDLE_INTERVAL) <= JITTER
    table.judge("Pause between idle polls", "", f"{gap:.0f} s", target=target, met=relaxed)
    return table


@contextlib.contextmanager
def devcloud_up():
    was_down = "heat: down," in devcloud("status", check=False).stdout
    devcloud("up")
    try:
        yield
    finally:
        if was_down:
            devcloud("down")
