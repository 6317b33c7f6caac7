"""Small assertions and data that many tests share."""

import contextlib
import errno
import os
import random
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def fails_with(*codes: int) -> Iterator[None]:
    """The block must raise OSError with one of these errno values."""
    wanted = " or ".join(errno.errorcode[code] for code in codes)
    try:
        yield
    except OSError as error:
        assert error.errno in codes, f"wanted {wanted}, got {error!r}"
    else:
        raise AssertionError(f"wanted {wanted}, but the call succeeded")


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT, mode: int = 0o644) -> Iterator[int]:
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(f"{size} {seed}").randbytes(size)


def assert_same(found: bytes, wanted: bytes, what: str = "data") -> None:
    """Compare large data, and say where it first differs."""
    if found != wanted:
        at = next((i for i, (a, b) in enumerate(zip(found, wanted)) if a != b),
                  min(len(found), len(wanted)))
        raise AssertionError(f"{what} differs at byte {at}: found {found[at:at + 8]!r} in "
                             f"{len(found)} bytes, wanted {wanted[at:at + 8]!r} in {len(wanted)}")
