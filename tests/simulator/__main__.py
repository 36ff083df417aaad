"""`make simulate FLEETS=1000 SEED=1`. A broken promise or an unreached transition exits 1."""

import argparse
import sys
import time
from collections import Counter

from tests.simulator.campaign import never_reached, simulate

parser = argparse.ArgumentParser("python -m tests.simulator")
parser.add_argument("--fleets", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1, help="of the first fleet")
parser.add_argument("--keep-going", action="store_true", help="list every seed that fails")
given = parser.parse_args()

reached, failures, started = Counter(), 0, time.process_time()
for seed in range(given.seed, given.seed + given.fleets):
    if failure := simulate(seed, reached):
        failures += 1
        print(failure.splitlines()[-1] if given.keep_going else failure, flush=True)
        if not given.keep_going:
            sys.exit(1)
for (phase, condition), count in sorted(reached.items()):
    print(f"{count:10}  {type(phase).__name__} {phase.value}: {condition}")
missing = never_reached(reached) if given.fleets >= 1000 else []
for phase, condition in missing:
    print(f"     never  {type(phase).__name__} {phase.value}: {condition}")
rate = given.fleets / (time.process_time() - started)
print(f"{given.fleets} fleets, {failures} failed; {rate:.1f} fleets for each second of CPU")
sys.exit(bool(failures or missing))
