"""Memory for training on a CPU."""

import ctypes
import platform

# Options of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for this process.

    By default it hands large blocks back to the kernel at once, so each step would fault its activations in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
