"""The memory of all the processes of a long `shapefuzz fuzz`, and the size of its corpus, minute by minute.

    python benchmarks/fuzz_memory.py MODEL [--minutes 10] [-- FLAG...]

A large case takes memory for as long as it runs, so the median of each minute shows growth, and the peak does not.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SETTLING_MINUTES = 2


def megabytes(root: psutil.Process) -> float:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("flags", nargs="*", metavar="FLAG", help="passed on to shapefuzz fuzz")
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_intermixed_args()
    command = [sys.executable, "-m", "shapefuzz", "fuzz", str(options.model.absolute()), *options.flags]
    medians = []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        with psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT) as run:
            print("| minute | median MB | peak MB | recipes | corpus kB |\n|---|---|---|---|---|")
            for minute in range(1, options.minutes + 1):
                samples, end = [], time.monotonic() + 60
                while time.monotonic() < end and run.poll() is None:
                    samples.append(megabytes(run))
                    time.sleep(0.25)
                if run.poll() is not None:
                    break
                medians.append(statistics.median(samples))
                sizes = [file.stat().st_size for file in Path(folder).glob(".shapefuzz/corpus/*/*.json")]
                row = (minute, round(medians[-1]), round(max(samples)), len(sizes), round(sum(sizes) / 1000))
                print("|", " | ".join(map(str, row)), "|", flush=True)
            else:
                run.terminate()
        log.seek(0)
        print(*log.read().splitlines()[-4:], sep="\n")
    if settled := medians[SETTLING_MINUTES:]:
        print(f"after minute {SETTLING_MINUTES}, the highest median is {max(settled) / min(settled):.3f} of the lowest")


if __name__ == "__main__":
    main()
