"""Makes the worker end with its parent, even in the middle of a kernel that never returns."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time

_POLL_SECONDS = 0.2
_SYNCHRONIZE = 0x00100000
_FOR_EVER = 0xFFFFFFFF


def end_with_parent(parent: int) -> None:
    """Start a thread that ends this process once the supervisor, or the process that started this one, is gone."""
    first_parent = parent if sys.platform == "win32" else os.getppid()
    threading.Thread(target=_watch, args=(parent, first_parent), daemon=True).start()


def _watch(parent: int, first_parent: int) -> None:
    """Wait until the supervisor is gone, and then end this process at once."""
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        kernel.OpenProcess.restype = ctypes.c_void_p
        kernel.WaitForSingleObject(ctypes.c_void_p(kernel.OpenProcess(_SYNCHRONIZE, False, parent)), _FOR_EVER)
    else:
        while _is_alive(parent, first_parent):
            time.sleep(_POLL_SECONDS)
    os._exit(1)


def _is_alive(parent: int, first_parent: int) -> bool:
    """Whether the supervisor, `parent`, still exists, and this process still has the parent that it started with."""
    try:
        os.kill(parent, 0)  # `--python` may name a wrapper script, which then stands between the two
    except OSError:
        return False
    return os.getppid() == first_parent
