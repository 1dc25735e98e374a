"""The whole of `shapefuzz run` with no flags, against another installed version. A folder counts as one.

python benchmarks/whole_command.py --baseline OTHER/bin/python MODEL...
"""

import argparse
import statistics
import sys
from pathlib import Path

from common import shapefuzz


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--baseline", required=True, help="the interpreter that has the other version")
    parser.add_argument("--rounds", type=int, default=3, help="each time is the median of so many runs")
    options = parser.parse_args()
    print("| model | baseline | now | ratio |\n|---|---|---|---|")
    ratios = []
    for model in options.models:
        rounds = [
            [shapefuzz("run", model.absolute(), python=p).wall_seconds for p in (options.baseline, sys.executable)]
            for _ in range(options.rounds)
        ]
        then, now = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(now / then)
        print(f"| {model.stem} | {then:.1f} | {now:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
