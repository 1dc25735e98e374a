"""How many more cases `shapefuzz fuzz --jobs 2` runs on two cores than `--jobs 1` held to one. Linux only.

    python benchmarks/fuzz_jobs.py MODEL [--time 60] [--seeds 2]

Run it on a quiet machine. The cores in use are those that this process may use.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cases(model: Path, cores: list[int], seconds: float, seed: int) -> int:
    command = [sys.executable, "-m", "shapefuzz", "fuzz", str(model.absolute()), "--min-dim", "1"]
    command += ["--jobs", str(len(cores)), "--time", str(seconds), "--seed", str(seed), "--report-json", "report.json"]
    started, used = time.monotonic(), cpu_seconds()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            command, cwd=folder, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, cores)
        )
        report = json.loads(Path(folder, "report.json").read_text())["models"][0]
    busy = (cpu_seconds() - used) / (time.monotonic() - started)
    print(f"seed {seed}, --jobs {len(cores)}: {report['cases']:,} cases, {busy:.2f} cores busy", flush=True)
    return int(report["cases"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--time", type=float, default=60, help="seconds for each run")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    runs = [
        [cases(options.model, cores[:jobs], options.time, seed) for jobs in (1, 2)] for seed in range(options.seeds)
    ]
    one, two = map(sum, zip(*runs, strict=True))
    print(f"two jobs ran {two / one:.2f} times the cases of one")


if __name__ == "__main__":
    main()
