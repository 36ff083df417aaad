"""Side by side with os-collect-config and os-apply-config, on 1,000 keys of metadata."""

import contextlib
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter

from bench import installation, workload
from bench.servers import Ours, Peer
from bench.table import Table, figure, spread
from tests.harness import eventually
from tests.interop import peers

ROUNDS = 45
POLLS_IN_A_ROUND = 40
_PAUSE = 0.01
_KEY = "service7.url"
_CALLS = {
    "forks": ("fork", "vfork", "clone", "clone3"),
    "fsyncs": ("fsync", "fdatasync", "sync", "syncfs", "sync_file_range"),
}


def run():
    if not shutil.which("strace"):
        sys.exit("counting forks and fsyncs needs strace: install it")
    table = Table("", "Peer", "collectagent", "Ratio", "Target")
    _get(table)
    for transport in ("cfn", "heat"):
        _idle_polls(table, transport)
    _install(table)
    return table


def _get(table):
    metadata = workload.metadata()
    with Peer(metadata) as peer, Ours(metadata) as ours, Ours(metadata) as configured:
        configured.add_settings_file()
        servers = (peer, ours, configured)
        for server in servers:
            server.once()
        got = _interleaved(*(lambda server=server: server.get(_KEY) for server in servers))
    assert {usage.output for series in got for usage in series} == {metadata["service7"]["url"]}
    theirs, plain, with_file = ([usage.cpu_ms for usage in series] for series in got)
    _compare(table, "`get KEY`: CPU", theirs, plain, "ms", 1)
    _compare(table, "`get KEY`: CPU, with a settings file", theirs, with_file, "ms", 1)


def _idle_polls(table, transport):
    name, metadata = f"An idle `{transport}` poll", workload.metadata()
    peer, ours = Peer(metadata, transport), Ours(metadata, transport)
    with peer, ours, peer.serve(_PAUSE) as their_service, ours.serve(_PAUSE) as our_service:
        running = ((peer, their_service), (ours, our_service))
        for server, _ in running:
            server.await_polls(10)
        cpu = _interleaved(*(lambda pair=pair: cpu_of_a_poll(*pair) for pair in running))
        theirs, mine = (_effects_of_a_poll(*pair) for pair in running)
        assert len(peer.hook_starts) == len(ours.hook_starts) == 1
        _require_visible_effects(ours, our_service)
    _compare(table, f"{name}: CPU", *cpu, "ms", 1)
    for effects in (("new connections", "logins"), ("forks", "fsyncs", "log lines")):
        shown = (", ".join(f"{side[e]:.2g}" for e in effects) for side in (theirs, mine))
        met = not any(mine[effect] for effect in effects)
        table.judge(f"{name}: {', '.join(effects)}", *shown, "", target="none", met=met)


def cpu_of_a_poll(server, service, polls=POLLS_IN_A_ROUND):
    polls_before, cpu_before = server.polls, service.cpu_ms
    server.await_polls(polls)
    return (service.cpu_ms - cpu_before) / (server.polls - polls_before)


def _effects_of_a_poll(server, service):
    def so_far():
        counts = {"new connections": server.sandbox.connections, "logins": server.sandbox.logins}
        return Counter({**counts, "log lines": server.log_lines, "polls": server.polls})

    before = so_far()
    with _traced(service.pid) as calls:
        server.await_polls(200)
    during = so_far() - before + calls
    return Counter({name: count / during["polls"] for name, count in during.items()})


def _require_visible_effects(server, service):
    """A change forks, syncs and logs, so the counts of zero above are no blindness."""
    lines = server.log_lines
    with _traced(service.pid) as calls:
        server.change("a-new-password")
        server.await_polls(5)
    assert calls["forks"] and calls["fsyncs"] and server.log_lines > lines, calls


@contextlib.contextmanager
def _traced(pid):
    """Counts system calls by kind. The count is complete when the block has ended."""
    counts = Counter()
    with tempfile.NamedTemporaryFile("r") as trace:
        with subprocess.Popen(["strace", "-fqq", "-o", trace.name, "-p", str(pid)]) as strace:
            try:
                eventually(trace.read, "strace to attach, which needs root or ptrace_scope 0", 10)
                yield counts
            finally:
                strace.send_signal(signal.SIGINT)
        called = Counter(re.findall(r"^\d+ +(\w+)\(", trace.read(), re.MULTILINE))
    assert called["sendto"], "the trace does not even show the polls"
    counts.update({kind: sum(called[name] for name in names) for kind, names in _CALLS.items()})


def _install(table):
    theirs, ours = map(installation.footprint, (peers.installed(), installation.installed()))
    for name, peer, mine in zip(("Install, from wheels: packages", "Install: MB"), theirs, ours):
        cells = name, figure(peer), figure(mine), f"{mine / peer:.2f}"
        table.judge(*cells, target="at most 15", met=mine <= 15)


def _interleaved(*measures):
    """A series for each. They take turns, so that the machine's moods reach them all alike."""
    return list(zip(*([measure() for measure in measures] for _ in range(ROUNDS))))


def _compare(table, name, theirs, ours, unit, most):
    ratio = _ratio(theirs, ours)
    cells = name, spread(theirs, unit), spread(ours, unit), f"{ratio:.3f}"
    table.judge(*cells, target=f"at most {most}", met=ratio <= most)


def _ratio(theirs, ours):
    return statistics.median(ours) / statistics.median(theirs)
