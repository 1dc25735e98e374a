"""For each model, with no flags: seconds of search until the first finding, and for the whole command.

python benchmarks/first_finding.py MODEL...
"""

import sys
from pathlib import Path

from common import shapefuzz


def main() -> None:
    print("| model | first failure | first finding | search | whole command |\n|---|---|---|---|---|")
    for model in map(Path, sys.argv[1:]):
        measured = shapefuzz("run", model.absolute())
        findings = measured.report["findings"]
        firsts = [
            min(
                (finding["found_after_seconds"] for finding in findings if finding["severity"] in severities),
                default=None,
            )
            for severities in (["failure"], ["failure", "warning"])
        ]
        cells = ["none" if first is None else f"{first:.2f}" for first in firsts]
        print(
            f"| {model.stem} | {' | '.join(cells)} | {measured.report['seconds']:.1f} | {measured.wall_seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
