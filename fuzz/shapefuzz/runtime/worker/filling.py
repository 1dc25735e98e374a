"""Brings out a kernel that reads memory which nothing wrote."""


def fill_new_memory(byte: int) -> None:
    """From now on glibc fills what it hands out with this byte; 0 ends that. Other allocators take no notice."""
    import contextlib
    import ctypes

    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").mallopt(-6, byte and byte ^ 255)  # M_PERTURB
