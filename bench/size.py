"""Large and deep documents, and many hooks and deployments, each beside a yardstick."""

import json
from statistics import median

from bench import workload
from bench.servers import Ours, Peer
from bench.table import Table
from tests.harness import deployment
from tests.interop import peers

_ROUNDS = 5
_CLOSE_ROUNDS = 30  # For a figure so near its target that five would decide it by chance.
HOOKS = 200
_EMPTY = "#!/bin/sh\n"
_LOUD = f'{_EMPTY}yes {"word " * 20} | head -c 100000 | tee "$COLLECTAGENT_OUTPUT"\n'
_SPAWN = "import subprocess as s, sys; [s.run(['sh', '-c', ':']) for _ in range(int(sys.argv[1]))]"
_LOAD = "import json, sys; json.loads(open(sys.argv[1]).read())"


def run():
    table = Table("", "collectagent", "Yardstick", "Ratio", "Target")
    for name, measure, most in (
        ("10 MB, deeply nested: peak MiB above the idle agent, against `json.loads`", _deep, 3),
        ("Each of 500 deployments: CPU ms, against each of 50", _each_deployment, 1.3),
        ("Each of 1,000 empty hooks: CPU ms, against each of 100", _each_of_many_hooks, 1.3),
        ("Each of 100 hooks that write 100 kB: CPU ms, against each of 10", _each_loud_hook, 1.3),
        ("A hook fails on 30 versions of 1 MB: resident MiB, against 3", _failing_hook, 1.2),
    ):
        table.compare(name, *measure(), most)
    return table


def one_key():
    metadata = workload.metadata_of_size(5e6)
    with Ours(metadata) as ours, Peer(metadata) as peer:
        rounds = [
            [_change(server, n).cpu_ms for server in (ours, peer)] for n in range(_CLOSE_ROUNDS + 1)
        ]
    return tuple(map(median, zip(*rounds[1:])))


def _deep():
    metadata = {**workload.metadata(20), "deep": {f"chain{n}": _chain(n) for n in range(8500)}}
    with Ours(workload.metadata(20)) as server:
        idle = server.once().peak_mib
    with Ours(metadata) as server:
        peak = max(_change(server, number).peak_mib for number in range(2))
        server.guest.write("/var/work/deep", json.dumps(metadata))
        server.guest.write("/var/work/empty", "{}")
        deep, empty = (_python(server, _LOAD, f"/var/work/{name}") for name in ("deep", "empty"))
    return peak - idle, deep.peak_mib - empty.peak_mib


def each_hook():
    with Ours(workload.metadata(20)) as few, Ours(workload.metadata(20)) as many:
        _add_hooks(many, HOOKS, _EMPTY)
        rounds = [
            (
                _change(many, number).cpu_ms - _change(few, number).cpu_ms,
                _python(few, _SPAWN, HOOKS).cpu_ms - _python(few, _SPAWN, 0).cpu_ms,
            )
            for number in range(_ROUNDS + 1)
        ]
    return tuple(median(samples) / HOOKS for samples in zip(*rounds[1:]))


def _each_deployment():
    def first_run(count):
        with Ours(workload.metadata(20)) as server:
            sandbox = server.sandbox
            listed = [deployment(sandbox, f"step{number}", _EMPTY) for number in range(count)]
            sandbox.metadata = {**sandbox.metadata, "deployments": listed}
            usage = server.once()
            assert len(sandbox.signals) == 1 + count
        return usage.cpu_ms

    return _each(first_run, 500, 50)


def _each_of_many_hooks():
    return _each(lambda count: _first_run_of_hooks(count, _EMPTY), 1000, 100)


def _each_loud_hook():
    return _each(lambda count: _first_run_of_hooks(count, _LOUD), 100, 10)


def _failing_hook():
    resident = []
    with Ours(workload.metadata_of_size(1e6)) as server:
        server.guest.write("/etc/collectagent/hooks.d/failing", f"{_EMPTY}exit 1\n", 0o755)
        with server.serve(0.05) as service:
            server.await_polls(2)
            for number in range(30):
                server.change(f"password-{number}")
                server.await_polls(2)
                resident.append(service.resident_mib)
        assert len(server.hook_starts) == 31
    return resident[-1], resident[2]


def _each(cpu_ms, *counts):
    """What one more costs at each count, above a run with none."""
    rounds = [[cpu_ms(count) for count in (0, *counts)] for _ in range(3)]
    none, *some = map(median, zip(*rounds))
    return tuple((total - none) / count for total, count in zip(some, counts))


def _first_run_of_hooks(count, script):
    with Ours(workload.metadata(20)) as server:
        _add_hooks(server, count, script)
        return server.once().cpu_ms


def _add_hooks(server, count, script):
    for number in range(count):
        server.guest.write(f"/etc/collectagent/hooks.d/more-{number}", script, 0o755)


def _change(server, number):
    server.change(f"password-{number}")
    usage = server.once()
    assert len(server.hook_starts) == number + 1
    return usage


def _python(server, code, argument):
    return server.measure(peers.installed() / "python", "-c", code, argument)


def _chain(number):
    value = f"leaf{number}"
    for level in range(90):
        value = {f"level{level}": value}
    return value
