"""Memory tuning for the fork server, whose resident size slows every fork and exit."""

import ctypes
import mmap
import platform
import sys

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def release_library_pages() -> None:
    """Evict clean file-backed pages, mostly LLVM's code. They are paged in again on access."""
    if sys.platform == "linux":
        madvise = ctypes.CDLL(None).madvise
        madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for region in psutil.Process().memory_maps(grouped=False):
            is_clean = "w" not in region.perms and not (region.anonymous or region.swap)
            if region.path.startswith("/") and is_clean:
                start, end = (int(address, 16) for address in region.addr.split("-"))
                madvise(start, end - start, mmap.MADV_DONTNEED)


def keep_freed_memory() -> None:
    """Raise glibc's mmap and trim thresholds, so that batches reuse memory without page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**24)
        mallopt(_M_TRIM_THRESHOLD, 2**25)
