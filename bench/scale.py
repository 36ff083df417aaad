"""Ten times the metadata, the hooks or the deployments."""

from statistics import median
from typing import NamedTuple

from bench import workload
from bench.cost import cpu_of_a_poll
from bench.servers import Ours
from bench.table import Table, figure
from tests.harness import deployment

_ROUNDS = 3
_BASE = "The base: 1 kB, 1 hook"
_MOST_GROWTH = 15  # Linear growth gives 10, and quadratic growth 100.


class Cost(NamedTuple):
    first_ms: float
    change_ms: float
    poll_ms: float
    peak_mib: float


def run():
    table = Table(
        "",
        "First `--once`: CPU ms",
        "After a change: CPU ms",
        "An idle poll: CPU ms",
        "Peak MiB",
        "Target",
    )
    cases = {
        _BASE: {},
        "100 kB": {"size": 1e5},
        "1 MB": {"size": 1e6},
        "10 MB": {"size": 1e7},
        "10 hooks": {"hooks": 10},
        "100 hooks": {"hooks": 100},
        "30 deployments": {"deployments": 30},
        "300 deployments": {"deployments": 300},
    }
    rounds = [[_measure(**case) for case in cases.values()] for _ in range(_ROUNDS)]
    costs = {name: Cost(*map(median, zip(*found))) for name, found in zip(cases, zip(*rounds))}
    for name, cost in costs.items():
        table.add(name, *map(figure, cost), "")
    steps = zip(costs[_BASE], costs["1 MB"], costs["10 MB"])
    growth = [(large - base) / (small - base) for base, small, large in steps]
    table.judge(
        "Growth above the base, 1 MB to 10 MB",
        *(f"{factor:.1f} times" for factor in growth),
        target=f"linear (at most {_MOST_GROWTH})",
        met=all(0 < factor <= _MOST_GROWTH for factor in growth),
    )
    return table


def _measure(size=1e3, hooks=1, deployments=0):
    with Ours(workload.metadata_of_size(size)) as server:
        server.add_hooks(hooks)
        sandbox = server.sandbox
        listed = [deployment(sandbox, f"step{n}", "#!/bin/sh\n") for n in range(deployments)]
        sandbox.metadata = {**sandbox.metadata, "deployments": listed}
        first = server.once()
        server.change("a-new-password")
        change = server.once()
        with server.serve(0.01) as service:
            server.await_polls(3)
            poll = cpu_of_a_poll(server, service, polls=5 if size > 1e6 else 20)
        assert (len(server.hook_starts), len(sandbox.signals)) == (2 * hooks, 1 + deployments)
    return Cost(first.cpu_ms, change.cpu_ms, poll, max(first.peak_mib, change.peak_mib))
