"""The most memory that a process holds during some work."""

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.001
# Written to clear_refs, this makes Linux forget the peak so far.
_RESET_PEAK = "5"


@dataclass
class Watch:
    """Resident bytes before some work, at its peak and after it. The last two are final once it has ended."""

    start: int = 0
    peak: int = 0
    end: int = 0


@contextlib.contextmanager
def watching(process: psutil.Process) -> Iterator[Watch]:
    """Measure a process's peak during the block.

    Linux keeps an exact mark. Elsewhere the process is sampled, which can miss a peak that is given back at once.
    """
    watch = Watch()
    ended = threading.Event()
    folder = Path("/proc", str(process.pid))

    def sample() -> int:
        try:
            held = int(process.memory_info().rss)
        except psutil.Error:  # the process has died
            return 0
        watch.peak = max(watch.peak, held)
        return held

    def keep_sampling() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            sample()

    watch.start = sample()
    try:
        (folder / "clear_refs").write_text(_RESET_PEAK)
        has_mark = True
    except OSError:
        has_mark = False
        threading.Thread(target=keep_sampling, daemon=True).start()
    try:
        yield watch
    finally:
        ended.set()
        watch.end = sample()
        if has_mark:
            watch.peak = max(watch.peak, _high_water_mark(folder))


def _high_water_mark(folder: Path) -> int:
    """The peak that Linux has noted in a process's folder of /proc, or 0 if the process has died."""
    try:
        status = (folder / "status").read_text()
    except OSError:
        return 0
    mark = re.search(r"VmHWM:\s*(\d+) kB", status)
    return int(mark[1]) * 1024 if mark else 0
