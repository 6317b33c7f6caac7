"""System calls that Python lacks, and the mount table."""

import ctypes
import os
import re
from pathlib import Path
from typing import NamedTuple

CLONE_NEWPID = 0x20000000
MNT_FORCE = 1
MNT_DETACH = 2
MS_RDONLY = 1
MS_REMOUNT = 32
MS_BIND = 4096
KEEP_SIZE = 1
PUNCH_HOLE = 2

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *args: object) -> int:
    """Call a function of the C library, and raise OSError if it returns -1."""
    result: int = getattr(_libc, name)(*(os.fsencode(a) if isinstance(a, (str, Path)) else a
                                         for a in args))
    if result == -1:
        error = ctypes.get_errno()
        raise OSError(error, f"{name}{args}: {os.strerror(error)}")
    return result


def mount(source: str | Path, target: str | Path, kind: str | None, options: str = "",
          flags: int = 0) -> None:
    call("mount", source, target, kind, ctypes.c_ulong(flags), options)


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    call("fallocate", fd, mode, ctypes.c_long(offset), ctypes.c_long(length))


class MountEntry(NamedTuple):
    point: Path
    kind: str
    source: str
    options: list[str]


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))


def mounts_under(top: Path) -> list[MountEntry]:
    """What is mounted at or below top, latest first. Asks no file system, so it cannot hang."""
    entries = []
    for line in reversed(Path("/proc/self/mounts").read_bytes().splitlines()):
        source, point, kind, options = map(_unescape, line.split(b" ")[:4])
        if Path(point).is_relative_to(top):
            entries.append(MountEntry(Path(point), kind, source, options.split(",")))
    return entries


def force_unmount(point: Path) -> None:
    """Detach a mount, failing every call that waits in it."""
    try:
        call("umount2", point, MNT_FORCE | MNT_DETACH)
    except OSError:
        pass  # It went with its parent, or its daemon was quicker.
