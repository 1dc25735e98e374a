"""Brings out a kernel that reads memory which nothing wrote."""


def fill_new_memory(byte: int) -> None:
    """From now on glibc fills what it hands out with this byte; 0 ends that. Other allocators take no notice."""
    import contextlib
    import ctypes

    # This function is copied into reproducers, so it imports what it needs itself.
    m_perturb = -6
    complement = byte ^ 255 if byte else 0  # glibc fills new memory with the complement of what it is given
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").mallopt(m_perturb, complement)
