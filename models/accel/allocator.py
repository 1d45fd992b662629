"""Keeping the memory of one batch's activations for the next batch."""

import ctypes
import platform
from functools import cache

# The options of glibc's `mallopt`.
_TOP_PAD, _MMAP_THRESHOLD = -2, -3
_HEAP_BYTES = 64 * 2**20  # the size of a thread's heaps


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor's pages to the kernel, only to fault them in again.

    Each thread that has held large tensors then keeps up to 64 MB more. Other C libraries are left alone.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TOP_PAD, _HEAP_BYTES)
        mallopt(_MMAP_THRESHOLD, _HEAP_BYTES // 2)  # the most that it takes
