"""libplaitfs, call for call."""

import ctypes
import functools
import os
from ctypes import c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from .sandbox import BIN, SLOWDOWN

AnyPath = str | os.PathLike[str]


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(BIN / "libplaitfs.so.1"))
    loaded.plaitfs_ring_buffer.restype = c_void_p
    return loaded


def checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


class Ring:
    """For a `with` block. `at` is an offset in `buffer`. A function's own error is raised, and a
    call's is its result. Queueing a call returns its tag."""

    def __init__(self, path: AnyPath, depth: int = 32, size: int = 4 << 20) -> None:
        self.handle, self.depth, self._tags = c_void_p(), depth, 0
        checked(library().plaitfs_ring_new(os.fsencode(path), depth, c_size_t(size),
                                           ctypes.byref(self.handle)))
        self.address: int = library().plaitfs_ring_buffer(self.handle)
        self.buffer = memoryview((ctypes.c_char * size).from_address(self.address)).cast("B")

    def __enter__(self) -> "Ring":
        return self

    def __exit__(self, *_: object) -> None:
        library().plaitfs_ring_free(self.handle)

    def call(self, name: str, *arguments: Any) -> int:
        return checked(getattr(library(), f"plaitfs_ring_{name}")(self.handle, *arguments))

    def attach(self, path: AnyPath, flags: int = os.O_RDONLY) -> int:
        """Opens it, attaches it and closes it."""
        fd = os.open(path, flags, 0o644)
        try:
            return self.call("attach", fd)
        finally:
            os.close(fd)

    def _queue(self, name: str, *arguments: Any) -> int:
        self._tags += 1
        self.call(name, *arguments, c_uint64(self._tags))
        return self._tags

    def read(self, file: int, length: int, offset: int = 0, at: int = 0) -> int:
        return self._queue("read", file, c_void_p(self.address + at), c_size_t(length),
                           c_uint64(offset))

    def write(self, file: int, length: int, offset: int = 0, at: int = 0) -> int:
        return self._queue("write", file, c_void_p(self.address + at), c_size_t(length),
                           c_uint64(offset))

    def read_file(self, directory: int, name: str, length: int, at: int = 0) -> int:
        return self._queue("read_file", directory, os.fsencode(name), c_void_p(self.address + at),
                           c_size_t(length))

    def wait(self, at_least: int | None = None, timeout: float = 30) -> dict[int, int]:
        """Results by tag: by default, of every outstanding call."""
        done = (c_int64 * (2 * self.depth))()
        count = self.call("wait", done, self.depth, self.depth if at_least is None else at_least,
                          c_int(int(timeout * SLOWDOWN * 1000)))
        return dict(zip(done[0:2 * count:2], done[1:2 * count:2]))

    def result(self, tag: int) -> int:
        return self.wait()[tag]

    def pread(self, file: int, length: int, offset: int = 0) -> bytes:
        return bytes(self.buffer[:checked(self.result(self.read(file, length, offset)))])

    def pwrite(self, file: int, data: bytes, offset: int = 0) -> int:
        self.buffer[:len(data)] = data
        return checked(self.result(self.write(file, len(data), offset)))

    def contents(self, directory: int, name: str, length: int = 65536) -> bytes:
        return bytes(self.buffer[:checked(self.result(self.read_file(directory, name, length)))])
