"""Tuning glibc's `malloc` for XLA's CPU backend, which takes all its buffers from there."""

import ctypes
import mmap
import os
import platform
import time

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def use_huge_pages() -> None:
    """Serves large buffers from one heap of huge pages, which does not shrink by itself.

    By default each is mapped anew, and every step pays for a fault on each of its small pages.
    """
    if _libc is None:
        return
    for option, value in ((_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
        _libc.mallopt(option, value)
    # Address space only: a page takes memory once it is touched.
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
    _libc.malloc.restype = ctypes.c_void_p
    if start := _libc.malloc(ctypes.c_size_t(size)):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        _libc.madvise(page, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        _libc.malloc(2**24)  # A wall: the system would forget the advice if the heap's end moved.
        _libc.free(ctypes.c_void_p(start))


def release_gaps() -> None:
    """Hands the pages of freed buffers back to the system.

    An aligned buffer asks for a little more than it leaves behind, so a program's working memory
    does not fit the gap from its last call, and would be paid for two or three times.
    """
    if _libc is not None:
        time.sleep(0.02)  # XLA announces a program's results just before it frees that memory.
        _libc.malloc_trim(0)
