"""`kill -9` a daemon many times, then check its values and topics: python -m benchmarks.kills"""

import argparse

from benchmarks.streaming import rig
from tests.daemon.harness import QUICK
from tests.daemon.kills import survive_kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with rig() as bench:
        worker = bench.worker(**QUICK, **{"valuation.window": 1000})
        outcome = survive_kills(worker, bench.topics, args.kills, args.seed, window=1000)
    print(f"Values equal a batch run's, and each change and dead letter was sent once: {outcome}")


if __name__ == "__main__":
    main()
