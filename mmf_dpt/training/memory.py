"""Memory for training and serving on a CPU."""

import ctypes
import os
import platform

# Options of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
M_ARENA_MAX = -8
KEPT_KERNELS = 128


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for this process.

    By default it hands large blocks back to the kernel at once, so each step would fault its activations in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_ARENA_MAX, 1)  # Any other thread's would still be handed back.
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def bound_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape that it has seen, up to a gigabyte. Call this before its first use."""
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KEPT_KERNELS))
