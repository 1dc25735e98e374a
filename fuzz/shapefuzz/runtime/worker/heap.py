"""Lets a run reuse the memory that it has just freed.

Sessions run without an arena, which would keep memory for every shape ever seen. But glibc soon hands a freed tensor
back to the system, and to get fresh pages for the next one can take a fifth of a run. Other allocators are left as
they are.
"""

from __future__ import annotations

import ctypes
import platform

# The numbers of glibc's settings, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# A larger block still goes back as soon as it is freed. In the heap, such blocks leave holes that add up.
_LARGEST_REUSED_BYTES = 32 * 2**20
# How much free memory a worker may hold during a run, and while it is idle.
_KEPT_IN_A_RUN, _KEPT_WHILE_IDLE = 256 * 2**20, 32 * 2**20


class Heap:
    """Any change of a setting ends glibc's own tuning. So none is made in a worker that only serves a profile."""

    def __init__(self) -> None:
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._is_tuned = False

    def keep_freed_memory(self) -> None:
        """From now on, what is freed mostly stays with the process."""
        if self._glibc and not self._is_tuned:
            self._is_tuned = True
            self._glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_IN_A_RUN)
            self._glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)

    def trim(self) -> None:
        """Give back nearly all that is free."""
        if self._glibc and self._is_tuned:
            self._glibc.malloc_trim(ctypes.c_size_t(_KEPT_WHILE_IDLE))
