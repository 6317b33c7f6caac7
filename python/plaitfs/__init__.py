"""Read the files of a plaitfs mount without crossing FUSE.

On any other file system, and wherever the ring cannot serve a file, these make plain reads. They
raise the same errors either way. They can be used from many threads, and
after a fork.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Union

from ._ring import BUFFER_SIZE, DEPTH, Ring, RingError, borrowed

__all__ = ["read_files", "read_into", "uses_ring"]

_Path = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

_ROOM_MIN = 64 << 10
_ROOM_MAX = BUFFER_SIZE // 2
_PIECE = 1 << 20


class _Directory:
    """Held open where it can be, so that a whole pass reads one directory."""

    def __init__(self, path: _Path, stack: contextlib.ExitStack) -> None:
        self.path, self.fd, self.ring = os.fsdecode(path), None, None
        with contextlib.suppress(OSError):  # A directory can be searched and yet not be opened.
            self.fd = os.open(path, os.O_RDONLY | getattr(os, "O_DIRECTORY", 0))
            stack.callback(os.close, self.fd)
            self.ring = stack.enter_context(borrowed(os.fsencode(path), self.fd))

    def read_plainly(self, name: bytes | Exception) -> bytes:
        if isinstance(name, Exception):
            raise name
        text = os.fsdecode(name)

        def opener(path: str, flags: int) -> int:
            return os.open(path if self.fd is None else text, flags, dir_fd=self.fd)
        try:
            with open(os.path.join(self.path, text), "rb", buffering=0, opener=opener) as file:
                return file.readall()
        except OSError as error:
            error.filename = os.path.join(self.path, text)
            raise


def uses_ring(directory: _Path) -> bool:
    """Whether read_files() goes round FUSE in this directory."""
    with contextlib.ExitStack() as stack, contextlib.suppress(RingError):
        if ring := _Directory(directory, stack).ring:
            ring.read_file(b".", 0, 0, 0)
            while ring.outstanding:
                for _, result in ring.wait(1):
                    return result == -errno.EISDIR
    return False


def _encoded(names: Iterable[_Path]) -> Iterator[bytes | Exception]:
    """An error takes a name's place, so that the files before it still come first."""
    try:
        yield from map(os.fsencode, names)
    except Exception as error:
        yield error


def _read_through(ring: Ring, directory: _Directory, names: Iterator[bytes | Exception],
                  window: deque[bytes | Exception]) -> Iterator[bytes]:
    """`window` holds the names that have been taken and not yet given. Each has the same room in
    the buffer. That follows the size of recent files, so that fewer large ones are in flight."""
    room = wanted_room = _ROOM_MIN
    found: dict[int, bytes | None] = {}  # None for one that needs a plain read
    given = last_large = 0
    while True:
        room = room if window else wanted_room
        slots = min(DEPTH, BUFFER_SIZE // room)
        # In bursts, so that the mount is woken less often.
        is_burst = room == wanted_room and len(window) <= slots // 2
        for name in itertools.islice(names, slots - len(window)) if is_burst else ():
            tag = given + len(window)
            window.append(name)
            if isinstance(name, Exception) or b"\0" in name:
                found[tag] = None
            else:
                ring.read_file(name, tag % slots * room, room, tag)
        if not window:
            return
        while is_burst or given not in found:
            is_burst = False
            for tag, result in ring.wait(0 if given in found else max(1, ring.outstanding // 4)):
                is_whole = 0 <= result < room
                found[tag] = ring.bytes_at(tag % slots * room, result) if is_whole else None
        data = found.pop(given)
        if data is None:
            data = directory.read_plainly(window[0])
        while wanted_room <= len(data) < _ROOM_MAX:
            wanted_room *= 2
        if len(data) >= wanted_room // 4 or wanted_room == _ROOM_MIN:
            last_large = given
        elif given > last_large + slots:
            wanted_room, last_large = wanted_room // 2, given
        window.popleft()
        given += 1
        yield data


def read_files(directory: _Path, names: Iterable[_Path]) -> Generator[bytes, None, None]:
    """Yield the contents of each named file under `directory`, in order, with many in flight.

    It may take up to 64 names before it yields the first of their files. A file that cannot be
    read raises its OSError when its turn comes.
    """
    if isinstance(names, (str, bytes)):
        raise TypeError("names must be a collection of names, not one name")
    rest = _encoded(names)
    window: deque[bytes | Exception] = deque()
    with contextlib.ExitStack() as stack:
        top = _Directory(directory, stack)
        with contextlib.suppress(RingError):
            if top.ring:
                yield from _read_through(top.ring, top, rest, window)
        yield from map(top.read_plainly, itertools.chain(window, rest))


def _fill_through(ring: Ring, view: memoryview, offset: int) -> int:
    """Returns how much it has filled, up to the end of the file or the first error."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(view))
    spare = list(range(0, BUFFER_SIZE, _PIECE))
    running: dict[int, int] = {}  # places, by their start in the view
    started, end = 0, len(view)
    while running or started < end:
        while spare and started < end:
            running[started] = spare.pop()
            ring.read(running[started], min(_PIECE, end - started), offset + started, started)
            started += _PIECE
        for start, result in ring.wait(1):
            spare.append(running.pop(start))
            ring.copy_out(spare[-1], max(result, 0), address + start)
            if result < _PIECE:
                end = min(end, start + max(result, 0))
    return end


def read_into(path: _Path, buffer: Any, offset: int = 0) -> int:
    """Fill a writable, contiguous buffer from `offset` in the file, and return the number of bytes.

    That is less than the buffer's size only at the end of the file.
    """
    if offset < 0:
        raise ValueError("the offset is negative")
    whole = memoryview(buffer)
    if whole.readonly or not whole.c_contiguous:
        raise TypeError("the buffer must be writable and C-contiguous")
    filled = 0
    with open(path, "rb", buffering=0) as file:
        if not whole.nbytes:
            return 0
        view = memoryview((ctypes.c_char * whole.nbytes).from_buffer(whole)).cast("B")
        with borrowed(os.fsencode(path), file.fileno()) as ring, contextlib.suppress(RingError):
            filled = _fill_through(ring, view, offset) if ring else 0
        # This also meets the error that stopped the ring, if there was one.
        if offset + filled:
            file.seek(offset + filled)
        while filled < len(view) and (count := file.readinto(view[filled:])):
            filled += count
    return filled
