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
    """Resident bytes. The peak is final once the work has ended."""

    start: int
    peak: int


@contextlib.contextmanager
def watching(process: psutil.Process) -> Iterator[Watch]:
    """Measure a process's peak during the block.

    Linux keeps an exact mark. Elsewhere the process is sampled, which can miss a peak that is given back at once.
    """
    watch = Watch(0, 0)
    ended = threading.Event()
    folder = Path("/proc", str(process.pid))

    def sample() -> None:
        with contextlib.suppress(psutil.Error):
            watch.peak = max(watch.peak, process.memory_info().rss)

    def keep_sampling() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            sample()

    sample()
    watch.start = watch.peak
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
        sample()
        with contextlib.suppress(OSError):
            if has_mark and (mark := re.search(r"VmHWM:\s*(\d+) kB", (folder / "status").read_text())):
                watch.peak = max(watch.peak, int(mark[1]) * 1024)
