"""The system calls that each step stands for. They run in a program's own process.

A step makes no call but the one that it names, since a stray `fstat` or `close` would refresh the
cache that is being tested. Python's mmap makes both, so mappings come from the C library.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import sqlite3
import stat
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import kernel
from harness.ring import Ring

from .steps import PAGE, SPAN, Runs, Step

Bells = Mapping[str, tuple[int, int]]

FS_IOC_GETFLAGS = 0x80086601
XATTR = "user.tag"
_RUN = re.compile(b"|".join(b"\\x%02x+" % value for value in range(256)))

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t


def runs_of(data: bytes) -> Runs:
    return [(data[run.start()], run.end() - run.start()) for run in _RUN.finditer(data)]


@dataclass
class OpenFile:
    fd: int
    flags: int
    address: int = 0  # Of its mapping, which is made on first use.
    ring_file: int | None = None

    def mapping(self) -> memoryview:
        if not self.address:
            access = mmap.PROT_READ | (mmap.PROT_WRITE if self.flags & os.O_RDWR else 0)
            address = _libc.mmap(None, ctypes.c_size_t(SPAN), access, mmap.MAP_SHARED, self.fd,
                                 ctypes.c_long(0))
            if address == -1:
                raise OSError(ctypes.get_errno(), "mmap")
            self.address = address
        return memoryview((ctypes.c_char * SPAN).from_address(self.address)).cast("B")

    def set_direct(self, is_direct: bool) -> None:
        if is_direct != bool(self.flags & os.O_DIRECT):
            self.flags ^= os.O_DIRECT
            fcntl.fcntl(self.fd, fcntl.F_SETFL, self.flags)


class Calls:
    """A method for each op. Where there is no mount, a step through the ring is a plain call."""

    def __init__(self, top: Path, has_ring: bool, bells: Bells) -> None:
        """`bells` has a pipe for each program, through which the others wake it."""
        self.directory, self._bells = top, bells
        self.files: dict[str, OpenFile] = {}
        self._databases: dict[str, sqlite3.Connection] = {}
        self._ring = Ring(top, 4, SPAN) if has_ring else None
        self._aligned = memoryview(mmap.mmap(-1, SPAN))
        self._scratch = os.memfd_create("scratch")

    def _path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def _attached(self, ring: Ring, file: OpenFile) -> int:
        if file.ring_file is None:
            file.ring_file = ring.call("attach", file.fd)
        return file.ring_file

    def sleep(self, step: Step) -> None:
        time.sleep(step.value / 1000)

    def tell(self, step: Step) -> None:
        os.write(self._bells[step.to][1], b".")

    def hear(self, step: Step) -> None:
        os.read(self._bells[step.program][0], 1)

    def open(self, step: Step) -> None:
        flags = sum(getattr(os, f"O_{word.upper()}") for word in step.how.split("+"))
        self.files[step.fd] = OpenFile(os.open(self._path(step.name), flags, 0o666), flags)

    def close(self, step: Step) -> None:
        file = self.files.pop(step.fd)
        try:
            if file.address:
                kernel.call("munmap", ctypes.c_void_p(file.address), ctypes.c_size_t(SPAN))
            if self._ring and file.ring_file is not None:
                self._ring.call("detach", file.ring_file)
        finally:
            os.close(file.fd)

    def read(self, step: Step) -> bytes:
        file = self.files[step.fd]
        file.set_direct(step.how == "direct")
        if step.how == "ring" and self._ring:
            return self._ring.pread(self._attached(self._ring, file), step.length, step.offset)
        if step.how == "mapped":
            # The kernel does the copy, so a page past the end shortens it and raises no SIGBUS.
            view = file.mapping()[step.offset:step.offset + step.length]
            try:
                count = os.pwrite(self._scratch, view, 0)
            except OSError as error:
                if error.errno != errno.EFAULT:
                    raise
                count = 0
            return os.pread(self._scratch, count, 0)
        if step.how == "sendfile":
            os.lseek(self._scratch, 0, os.SEEK_SET)
            count = os.sendfile(self._scratch, file.fd, step.offset, step.length)
            return os.pread(self._scratch, count, 0)
        if step.how == "direct":
            skipped = step.offset % PAGE
            length = -(-(skipped + step.length) // PAGE) * PAGE
            count = os.preadv(file.fd, [self._aligned[:length]], step.offset - skipped)
            return bytes(self._aligned[skipped:min(count, skipped + step.length)])
        return os.pread(file.fd, step.length, step.offset)

    def write(self, step: Step) -> int:
        file, data = self.files[step.fd], bytes([step.value]) * step.length
        file.set_direct(step.how == "direct")
        if step.how == "ring" and self._ring:
            return self._ring.pwrite(self._attached(self._ring, file), data, step.offset)
        if step.how == "mapped":
            file.mapping()[step.offset:step.offset + step.length] = data
            return step.length
        if step.how == "append":
            return os.write(file.fd, data)
        self._aligned[:step.length] = data
        return os.pwrite(file.fd, self._aligned[:step.length], step.offset)

    def fsync(self, step: Step) -> None:
        os.fsync(self.files[step.fd].fd)

    def msync(self, step: Step) -> None:
        file, ms_sync = self.files[step.fd], 4
        file.mapping()
        kernel.call("msync", ctypes.c_void_p(file.address), ctypes.c_size_t(SPAN), ms_sync)

    def ftruncate(self, step: Step) -> None:
        os.ftruncate(self.files[step.fd].fd, step.length)

    def fstat(self, step: Step) -> tuple[int, int, int]:
        return _attributes(os.fstat(self.files[step.fd].fd))

    def seek_end(self, step: Step) -> int:
        return os.lseek(self.files[step.fd].fd, 0, os.SEEK_END)

    def seek_data(self, step: Step) -> int:
        return os.lseek(self.files[step.fd].fd, step.offset, os.SEEK_DATA)

    def getflags(self, step: Step) -> None:
        fcntl.ioctl(self.files[step.fd].fd, FS_IOC_GETFLAGS, bytes(8))

    def lock(self, step: Step) -> None:
        """`how` is flock, posix or ofd; then shared or exclusive; then try, not to wait."""
        if step.has("flock"):
            mode = fcntl.LOCK_SH if step.has("shared") else fcntl.LOCK_EX
            fcntl.flock(self.files[step.fd].fd, mode | (fcntl.LOCK_NB if step.has("try") else 0))
        else:
            self._set_range(step, fcntl.F_RDLCK if step.has("shared") else fcntl.F_WRLCK,
                            waits=not step.has("try"))

    def unlock(self, step: Step) -> None:
        if step.has("flock"):
            fcntl.flock(self.files[step.fd].fd, fcntl.LOCK_UN)
        else:
            self._set_range(step, fcntl.F_UNLCK, waits=False)

    def _set_range(self, step: Step, mode: int, waits: bool) -> None:
        commands = ((fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW) if step.has("ofd")
                    else (fcntl.F_SETLK, fcntl.F_SETLKW))
        fcntl.fcntl(self.files[step.fd].fd, commands[waits],
                    struct.pack("hhqqi4x", mode, os.SEEK_SET, step.offset, step.length, 0))

    def stat(self, step: Step) -> tuple[int, int, int]:
        return _attributes(os.stat(self._path(step.name)))

    def access(self, step: Step) -> bool:
        """Whether the program may execute the file."""
        try:
            kernel.call("access", self._path(step.name), os.X_OK)
        except PermissionError:
            return False
        return True

    def getxattr(self, step: Step) -> int:
        """The tag in the attribute, or 0 if there is none."""
        try:
            return int(os.getxattr(self._path(step.name), XATTR))
        except OSError as error:
            if error.errno != errno.ENODATA:
                raise
            return 0

    def setxattr(self, step: Step) -> None:
        os.setxattr(self._path(step.name), XATTR, b"%d" % step.value)

    def chmod(self, step: Step) -> None:
        os.chmod(self._path(step.name), step.value)

    def truncate(self, step: Step) -> None:
        os.truncate(self._path(step.name), step.length)

    def rename(self, step: Step) -> None:
        os.rename(self._path(step.name), self._path(step.to))

    def unlink(self, step: Step) -> None:
        os.unlink(self._path(step.name))

    def symlink(self, step: Step) -> None:
        os.symlink(step.to, self._path(step.name))

    def readlink(self, step: Step) -> str:
        return os.readlink(self._path(step.name))

    def _database(self, step: Step) -> sqlite3.Connection:
        if step.name not in self._databases:
            self._databases[step.name] = sqlite3.connect(self._path(step.name), timeout=0.02,
                                                         isolation_level=None)
        return self._databases[step.name]

    def make_database(self, step: Step) -> None:
        self._database(step).executescript(f"pragma journal_mode={step.how}; create table t(tag)")
        self.disconnect(step)

    def insert(self, step: Step) -> None:
        self._database(step).execute("insert into t values(?)", [step.value])

    def select(self, step: Step) -> list[int]:
        return sorted(tag for tag, in self._database(step).execute("select tag from t"))

    def disconnect(self, step: Step) -> None:
        if database := self._databases.pop(step.name, None):
            database.close()

    def listdir(self, step: Step) -> list[str]:
        return sorted(os.listdir(self.directory))


def _attributes(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, stat.S_IMODE(status.st_mode), status.st_ino
