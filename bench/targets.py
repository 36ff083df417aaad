"""The headline figures, each beside a peer or a floor from the same run."""

import tempfile
from pathlib import Path
from statistics import median

from bench import chain, idle, rollout, size, workload
from bench.servers import Ours, Peer
from bench.table import Table, figure
from tests.interop.etcd import Cluster

_ROUNDS = 15
_CHAINS = 2
_MOST_LOCK_REQUESTS = 50


def run():
    table = Table("", "collectagent", "Yardstick", "Ratio", "Target")
    with idle.services() as meters:
        for add_rows in (one_key, once, hooks, group, deployments):
            add_rows(table)
        idle_hour(table, meters)
    return table


def one_key(table):
    table.compare("One key of 5 MB changes: CPU ms, to os-collect-config", *size.one_key(), 0.8)


def once(table):
    with Ours(workload.metadata()) as ours, Peer(workload.metadata()) as peer:
        rounds = [[server.once() for server in (ours, peer)] for _ in range(_ROUNDS + 1)]
        assert len(ours.hook_starts) == len(peer.hook_starts) == 1
    for name, field, most in (("CPU ms", "cpu_ms", 0.66), ("peak MiB", "peak_mib", 0.765)):
        sides = (median(getattr(usage, field) for usage in side) for side in zip(*rounds[1:]))
        table.compare(f"`--once` with nothing to do: {name}, to os-collect-config", *sides, most)


def hooks(table):
    table.compare(f"Each of {size.HOOKS} hooks: CPU ms, to a bare spawn", *size.each_hook(), 5)


def group(table):
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as etcd:
        _, asked = rollout.halted_rates(etcd, 1000)
    name = "A halted group of 1,000: requests a second to the lock"
    target, met = f"at most {_MOST_LOCK_REQUESTS}", asked <= _MOST_LOCK_REQUESTS
    table.judge(name, figure(asked), "", "", target=target, met=met)
    name = "A simulated rollout of 100: seconds, to the sum of its work"
    table.compare(name, *rollout.simulated(100), 1.1)


def deployments(table):
    ideal, ours = (median(run.seconds for run in runs) for runs in chain.rounds(_CHAINS))
    name = "Ten dependent deployments on Heat: seconds, to an ideal agent"
    table.compare(name, ours, ideal, chain.MOST_RATIO)


def idle_hour(table, meters):
    hours = {name: meter.hour() for name, meter in meters.items()}
    (cpu, memory), (floor, _) = hours.pop("collectagent"), hours.pop(idle.FLOOR)
    for peer, (their_cpu, their_memory) in hours.items():
        table.compare(f"An idle hour: CPU seconds, to {peer}", cpu, their_cpu, 0.5)
        figures = map(figure, (memory, their_memory, memory / their_memory))
        table.add(f"An idle hour: resident MiB, to {peer}", *figures, "")
    theirs, _ = hours["os-collect-config"]
    figures = map(figure, (floor, theirs, floor / theirs))
    table.add("An idle hour's requests alone: CPU seconds, to os-collect-config", *figures, "")
