"""Lets a run reuse the memory that it has just freed.

Sessions run without an arena, which would keep memory for every shape ever seen. But glibc hands each large tensor
back to the system at once, and to get fresh pages for the next one can take a fifth of a run. Other allocators are
left as they are.
"""

from __future__ import annotations

import ctypes
import platform

# The numbers of glibc's settings, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_USUAL_MMAP_MAX = 65536
_NEVER = 2**31 - 1
# An idle worker keeps this much for its next run.
_KEPT_BYTES = 32 * 2**20


class Heap:
    """Any change of a setting ends glibc's own tuning. So none is made in a worker that only serves a profile."""

    def __init__(self) -> None:
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._is_tuned = False

    def prepare_for_run(self) -> None:
        """From now on, what is freed stays with the process."""
        if self._glibc:
            self._is_tuned = True
            self._glibc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
            self._glibc.mallopt(_M_MMAP_MAX, 0)

    def prepare_for_load(self) -> None:
        """From now on, a large block goes back when it is freed. The copies that loading makes are not used again."""
        if self._glibc and self._is_tuned:
            self._glibc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)

    def trim(self) -> None:
        """Give back nearly all that is free."""
        if self._glibc and self._is_tuned:
            self._glibc.malloc_trim(ctypes.c_size_t(_KEPT_BYTES))
