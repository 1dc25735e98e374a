"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Measured:
    report: dict[str, Any]
    wall_seconds: float
    # Peak memory of the main process, and of it with its workers. A shared page counts once.
    main_bytes: int
    total_bytes: int


def use_one_core() -> None:
    """Child processes inherit it."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def shapefuzz(*words: object, watch_memory: bool = False, python: str = sys.executable) -> Measured:
    """Run the real command in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "shapefuzz", *map(str, words), "--report-json", "report.json"]
        started, main, total = time.perf_counter(), 0, 0
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while watch_memory and process.poll() is None:
            try:
                sizes = [member.memory_full_info().pss for member in (process, *process.children(recursive=True))]
            except psutil.Error:  # one ended meanwhile
                continue
            main, total = max(main, sizes[0]), max(total, sum(sizes))
            time.sleep(_SAMPLE_SECONDS)
        process.wait()
        seconds = time.perf_counter() - started
        return Measured(json.loads(Path(folder, "report.json").read_text())["models"][0], seconds, main, total)
