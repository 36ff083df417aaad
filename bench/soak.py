"""100,000 polls, which is five weeks at the default interval, with a change in every 500."""

from bench import workload
from bench.servers import Ours
from bench.table import Table

POLLS = 100_000
_CHANGE_EVERY = 500
# One small object kept for each poll would be ten times this. An idle poll must also build no
# `Path` with a new name: pathlib interns names, and CPython's table of them grows by 0.9 MiB.
_MOST_GROWTH_MIB = 0.5


def run():
    moments = [POLLS // 10, POLLS // 4, POLLS // 2, POLLS * 3 // 4, POLLS]
    # Many at first, so that the bounded history is full before the first sample.
    changes = {*range(10, moments[0], 25), *range(moments[0] + 10, POLLS, _CHANGE_EVERY)}
    samples = []
    with Ours(workload.metadata(100)) as server, server.serve(0.0001) as service:

        def on_poll():
            if server.polls in moments:
                samples.append((service.resident_mib, service.open_files))
            if server.polls in changes:
                server.change(f"password-{server.polls}")

        server.on_poll = on_poll
        server.await_polls(POLLS + 1)
        assert len(server.hook_starts) == 1 + len(changes)
    memory, files = zip(*samples)
    table = Table("After poll", *(f"{moment:,}" for moment in moments), "Target")
    table.judge(
        "Resident MiB",
        *(f"{mib:.2f}" for mib in memory),
        target=f"flat (within {_MOST_GROWTH_MIB})",
        met=max(memory) - memory[0] <= _MOST_GROWTH_MIB,
    )
    table.judge("Open files", *files, target="flat", met=len(set(files)) == 1)
    return table
