"""A large document, a deep one and many hooks, each beside what it cannot do without."""

import json
from statistics import median

from bench import workload
from bench.servers import Ours, Peer
from bench.table import Table, figure
from tests.interop import peers

_ROUNDS = 5
_HOOKS = 200
_SPAWN = "import subprocess as s, sys; [s.run(['sh', '-c', ':']) for _ in range(int(sys.argv[1]))]"
_LOAD = "import json, sys; json.loads(open(sys.argv[1]).read())"


def run():
    table = Table("", "collectagent", "Yardstick", "Ratio", "Target")
    for name, measure, most in (
        ("One key of 5 MB changes: CPU ms, against os-collect-config", _one_key, 0.8),
        ("10 MB, deeply nested: peak MiB above the idle agent, against `json.loads`", _deep, 3),
        (f"Each of {_HOOKS} empty hooks: CPU ms, against a bare spawn of `sh`", _each_hook, 5),
    ):
        ours, yardstick = measure()
        figures = map(figure, (ours, yardstick, ours / yardstick))
        table.judge(name, *figures, target=f"at most {most}", met=ours <= most * yardstick)
    return table


def _one_key():
    metadata = workload.metadata_of_size(5e6)
    with Ours(metadata) as ours, Peer(metadata) as peer:
        rounds = [
            [_change(server, n).cpu_ms for server in (ours, peer)] for n in range(_ROUNDS + 1)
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


def _each_hook():
    with Ours(workload.metadata(20)) as few, Ours(workload.metadata(20)) as many:
        for number in range(_HOOKS):
            many.guest.write(f"/etc/collectagent/hooks.d/empty-{number}", "#!/bin/sh\n", 0o755)
        rounds = [
            (
                _change(many, number).cpu_ms - _change(few, number).cpu_ms,
                _python(few, _SPAWN, _HOOKS).cpu_ms - _python(few, _SPAWN, 0).cpu_ms,
            )
            for number in range(_ROUNDS + 1)
        ]
    return tuple(median(samples) / _HOOKS for samples in zip(*rounds[1:]))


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
