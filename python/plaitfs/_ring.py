"""libplaitfs through ctypes, which releases the GIL for the length of each call."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

DEPTH = 64
BUFFER_SIZE = 16 << 20
IDLE_RINGS_MAX = 4  # for each mount

_SIGNATURES: dict[str, list[type]] = {
    "new": [c_char_p, c_uint, c_size_t, POINTER(c_void_p)],
    "free": [c_void_p],
    "buffer": [c_void_p],
    "attach": [c_void_p, c_int],
    "detach": [c_void_p, c_int],
    "read": [c_void_p, c_int, c_void_p, c_size_t, c_uint64, c_uint64],
    "read_file": [c_void_p, c_int, c_char_p, c_void_p, c_size_t, c_uint64],
    "wait": [c_void_p, c_void_p, c_uint, c_uint, c_int],
}


@functools.lru_cache(maxsize=None)
def _library() -> ctypes.CDLL:
    own = next(Path(__file__).parent.glob("_library*.so"), "libplaitfs.so.1")
    library = ctypes.CDLL(str(own))
    for name, arguments in _SIGNATURES.items():
        getattr(library, f"plaitfs_ring_{name}").argtypes = arguments
    library.plaitfs_ring_buffer.restype = c_void_p
    return library


class RingError(OSError):
    """The ring cannot be used, whatever the file."""


def _checked(result: int) -> int:
    if result < 0:
        raise RingError(-result, os.strerror(-result))
    return result


class Ring:
    """A ring with one file or directory attached. Places are offsets in its buffer."""

    def __init__(self, path: bytes) -> None:
        self._ring = c_void_p()
        self._c = _library()
        _checked(self._c.plaitfs_ring_new(path, DEPTH, BUFFER_SIZE, ctypes.byref(self._ring)))
        self._base: int = self._c.plaitfs_ring_buffer(self._ring)
        self._done = (c_int64 * (2 * DEPTH))()
        self._file = -1
        self.outstanding = 0

    def __del__(self) -> None:
        if self._ring:
            self._c.plaitfs_ring_free(self._ring)

    def attach(self, fd: int) -> None:
        self._file = _checked(self._c.plaitfs_ring_attach(self._ring, fd))

    def detach(self) -> bool:
        return bool(self._c.plaitfs_ring_detach(self._ring, self._file) == 0)

    def read(self, place: int, length: int, offset: int, tag: int) -> None:
        self.outstanding += 1
        _checked(self._c.plaitfs_ring_read(self._ring, self._file, self._base + place, length,
                                           offset, tag))

    def read_file(self, name: bytes, place: int, length: int, tag: int) -> None:
        self.outstanding += 1
        _checked(self._c.plaitfs_ring_read_file(self._ring, self._file, name, self._base + place,
                                                length, tag))

    def wait(self, at_least: int) -> Iterator[tuple[int, int]]:
        """Tags and results. After a signal there may be none."""
        count = self._c.plaitfs_ring_wait(self._ring, self._done, DEPTH, at_least, -1)
        count = 0 if count == -errno.EINTR else _checked(count)
        self.outstanding -= count
        numbers = self._done[:2 * count]
        return zip(numbers[::2], numbers[1::2])

    def bytes_at(self, place: int, length: int) -> bytes:
        return ctypes.string_at(self._base + place, length)

    def copy_out(self, place: int, length: int, address: int) -> None:
        ctypes.memmove(address, self._base + place, length)


# By device. Each ring is here or with one borrower, so threads need no lock.
_idle: dict[int, list[Ring]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _attached(path: bytes, fd: int, idle: list[Ring]) -> Ring | None:
    with contextlib.suppress(IndexError, RingError):  # An idle ring's mount may have gone.
        ring = idle.pop()
        ring.attach(fd)
        return ring
    with contextlib.suppress(OSError):
        ring = Ring(path)
        ring.attach(fd)
        return ring
    return None


@contextlib.contextmanager
def borrowed(path: bytes, fd: int) -> Iterator[Ring | None]:
    """A ring with the descriptor attached, or None where there is none to be had."""
    idle = _idle.setdefault(os.fstat(fd).st_dev, [])
    ring = _attached(path, fd, idle)
    try:
        yield ring
    finally:
        if ring and ring.detach() and not ring.outstanding and len(idle) < IDLE_RINGS_MAX:
            idle.append(ring)
