"""Runs the simulator over many seeds, or replays one.

python -m tests.simulator --seeds 1000     seeds 0 to 999, on every core
python -m tests.simulator --first 731      that seed alone, with the traceback of its failure
python -m tests.simulator --partial ...    the scenario in which links half work for a long time
python -m tests.simulator --disks ...      the scenario in which nodes have disks, which fail too
"""

import argparse
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulator.partial_failures import PartialFailure
from tests.simulator.scenario import Scenario
from tests.simulator.with_disks import WithDisks


def attempt(kind, seed):
    """What the seed exercised, and the traceback of its failure if it had one."""
    scenario = kind(seed)
    try:
        scenario.run()
    except Exception:
        return scenario.checks.exercised, traceback.format_exc()
    return scenario.checks.exercised, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--partial", action="store_const", const=PartialFailure, default=Scenario, dest="kind")
    parser.add_argument("--disks", action="store_const", const=WithDisks, dest="kind")
    options = parser.parse_args()
    seeds, exercised, failed = range(options.first, options.first + options.seeds), Counter(), 0
    with ProcessPoolExecutor() as processes:
        for seed, (counts, failure) in zip(seeds, processes.map(partial(attempt, options.kind), seeds)):
            exercised += counts
            if failure:
                failed += 1
                print(f"seed {seed} failed:", failure if len(seeds) == 1 else failure.splitlines()[-1], flush=True)
    print(*(f"{count:>10,} {name}" for name, count in sorted(exercised.items())), sep="\n")
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
