"""Gives glibc's malloc a fixed pool, so that a step's buffers are not faulted in on each call.

A high mmap threshold would do that too, but with no bound: glibc shrinks its heap only from the
top, so one live block keeps all the freed ones below it. Here the threshold is low, and the heap
never grows for a large block. malloc looks for a free chunk before it maps one, so a large block
comes from the pool while that has room.
"""

import ctypes
import os
import platform
from functools import cache

# The parameters of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_LARGE = 2**17
_BLOCK = 2**20
# The pool is in pieces, so that one data set cannot take all of it.
_PIECES, _BLOCKS_PER_PIECE = 4, 64


def _is_ours_to_tune() -> bool:
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    return platform.libc_ver()[0] == "glibc" and not is_tuned


def share_arena() -> None:
    """Make the threads that start from now on use the arena that holds the pool."""
    if _is_ours_to_tune():
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


@cache
def reserve_pool() -> None:
    """The pool is only address space until it is used."""
    if not _is_ours_to_tune():
        return
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None
    libc.mallopt(_MMAP_THRESHOLD, 2 * _BLOCK)
    blocks = sorted(libc.malloc(_BLOCK) or 0 for _ in range(_PIECES * _BLOCKS_PER_PIECE))
    libc.mallopt(_MMAP_THRESHOLD, _LARGE)
    libc.mallopt(_TRIM_THRESHOLD, _BLOCK)
    # The last block of each piece stays allocated, so that the piece is not merged or trimmed.
    del blocks[_BLOCKS_PER_PIECE - 1 :: _BLOCKS_PER_PIECE]
    for block in blocks:
        libc.free(block)
