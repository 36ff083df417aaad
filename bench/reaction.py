"""From a change to the start of its hook, with both agents polling twice a second."""

import random
import time

from bench import workload
from bench.servers import Ours, Peer
from bench.table import Table, spread
from tests.harness import eventually

_INTERVAL = 0.5
_CHANGES = 15


def run():
    metadata, chance = workload.metadata(), random.Random(1)
    peer, ours = Peer(metadata), Ours(metadata)
    with peer, ours, peer.serve(_INTERVAL), ours.serve(_INTERVAL):
        found = {peer: [], ours: []}
        for server in found:
            server.await_polls(2)
        for number in range(_CHANGES):
            for server, delays in found.items():
                time.sleep(chance.uniform(0.1, 0.1 + _INTERVAL))  # To fall anywhere between polls.
                delays.append(_delays(server, f"password-{number}"))
    table = Table("Until the hook starts", "Peer", "collectagent")
    for index, name in enumerate(("From the change", "From the poll that brings it")):
        table.add(name, *(spread([pair[index] for pair in side], "ms") for side in found.values()))
    return table


def _delays(server, password):
    polls, runs = [], len(server.hook_starts)
    server.on_poll = lambda: polls.append(time.time())
    changed = time.time()
    server.change(password)
    (started,) = eventually(lambda: server.hook_starts[runs:], "the hook")
    polled = max(moment for moment in polls if moment < started)
    return (started - changed) * 1000, (started - polled) * 1000
