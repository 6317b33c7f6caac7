"""Processes that stat, list and read everything in the mounts, since many races need a third party.

They only look, and ignore errors: the test judges what its own calls get. Until start(), the other
functions do nothing.
"""

import contextlib
import multiprocessing
import os
import stat
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from .sandbox import SLOWDOWN

_pipes: list[Connection] = []
_tops: list[Path] = []
_lock = threading.Lock()
_rests = 0
_orders = 0


def start() -> None:
    """Call before any file is open in a mount, so that they inherit none."""
    for reads in (False, True):
        pipe, far_end = multiprocessing.Pipe()
        if os.fork() == 0:
            try:
                pipe.close()
                _serve(far_end, reads)
            finally:
                os._exit(0)
        far_end.close()
        _pipes.append(pipe)


def exist() -> bool:
    return bool(_pipes)


def visit(*tops: Path) -> None:
    with _lock:
        _tops.extend(tops)
        _tell()


def leave(top: Path) -> None:
    """Returns when they hold nothing at or below top, or have been stuck in a mount for a while."""
    with _lock:
        _tops[:] = [path for path in _tops if not path.is_relative_to(top)]
        _tell()


@contextlib.contextmanager
def resting() -> Iterator[None]:
    """For a step that counts a mount's requests, or must know what waits in it."""
    global _rests
    with _lock:
        _rests += 1
        _tell()
    try:
        yield
    finally:
        with _lock:
            _rests -= 1
            _tell()


def _tell() -> None:
    global _orders
    _orders += 1
    for pipe in _pipes:
        pipe.send((_orders, [] if _rests else _tops))
    for pipe in _pipes:
        while pipe.poll(5 * SLOWDOWN) and pipe.recv() != _orders:
            pass


def _serve(pipe: Connection, reads: bool) -> None:
    while True:
        order, tops = pipe.recv()
        pipe.send(order)
        walks = [_walk_for_ever(str(top), reads) for top in tops]
        while walks and not pipe.poll():
            for walk in walks:
                next(walk)


def _walk_for_ever(top: str, reads: bool) -> Iterator[None]:
    while True:
        yield from _walk(top, reads)


def _walk(path: str, reads: bool) -> Iterator[None]:
    """Holds nothing open when it yields."""
    names = []
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            names = os.listdir(path)
        elif stat.S_ISLNK(mode):
            os.stat(path)
        elif stat.S_ISREG(mode) and reads:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.read(fd, 1 << 20)
            finally:
                os.close(fd)
    yield
    for name in names:
        yield from _walk(f"{path}/{name}", reads)
