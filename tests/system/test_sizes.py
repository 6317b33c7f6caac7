"""Calls that use the kernel's idea of a file's size without asking for it first."""

import contextlib
import ctypes
import errno
import mmap
import os
import struct
from pathlib import Path

import pytest

import sharing
from harness import assert_same, kernel, noise, opened, wait_until
from sharing import (as_user, before_the_notice, briefly_and_at_length, give_to_user, holding,
                     meanwhile, turns_for)

pair, pair_lab = sharing.pair, sharing.pair_lab
pytestmark = pytest.mark.also_in_guest

SPAN = 128 << 10  # More than any file here holds.
AIO_CALLS = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}


def record(number):
    return b"%7d %s\n" % (number, b"x" * (number % 90))


@briefly_and_at_length(2)
def test_turns_at_the_end_of_a_file_overwrite_nothing_while_others_stat_it(pair, seconds):
    def add(path, data):
        with opened(path, os.O_WRONLY) as fd:
            os.lseek(fd, 0, os.SEEK_END)
            os.write(fd, data)

    (pair.stored / "file").touch()
    give_to_user(pair.stored)
    paths, size = [pair.a / "file", pair.b / "file"], 0
    with meanwhile(*(path.stat for path in paths * 2)):
        for turn in turns_for(seconds):
            as_user(add, paths[turn % 2], record(turn))
            size += len(record(turn))
            assert (pair.stored / "file").stat().st_size == size, f"turn {turn}"
    assert_same((pair.stored / "file").read_bytes(), b"".join(map(record, range(turn + 1))))


@briefly_and_at_length(1)
@pytest.mark.parametrize("how", ["open", "lock"])
def test_end_is_found_as_a_file_grows_and_shrinks_while_others_stat_it(pair, how, seconds):
    (pair.stored / "file").touch()
    paths, size = [pair.a / "file", pair.b / "file"], 0
    with meanwhile(*(path.stat for path in paths)), opened(paths[0]) as a, opened(paths[1]) as b:
        for turn in turns_for(seconds):
            held = (a, b)[turn % 2]
            with opened(paths[turn % 2]) if how == "open" else holding(held, "ofd") as fd:
                assert os.lseek(fd or held, 0, os.SEEK_END) == size, f"turn {turn}"
                size = [9000, 5, 70_000, 300, 4096][turn % 5]
                os.ftruncate(fd or held, size)


def by_read(fd):
    with mmap.mmap(-1, SPAN) as aligned:
        return aligned[:os.preadv(fd, [aligned], 0)]


@pytest.fixture(scope="module")
def by_aio():
    """One context serves all the reads, since destroying one takes long."""
    def call(*args):
        words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
        return kernel.call("syscall", *words)

    def read(fd):
        with mmap.mmap(-1, SPAN) as aligned:
            address = ctypes.addressof(ctypes.c_char.from_buffer(aligned))
            request = ctypes.create_string_buffer(struct.pack("20xIQQ24x", fd, address, SPAN))
            event = ctypes.create_string_buffer(32)
            call(submit, context.value, 1, struct.pack("P", ctypes.addressof(request)))
            call(get_events, context.value, 1, 1, event, 0)
            count, = struct.unpack("16xq8x", event)
            assert count >= 0, os.strerror(-count)
            return aligned[:count]

    if os.uname().machine not in AIO_CALLS:
        pytest.skip("the numbers of this machine's AIO calls are not known")
    setup, destroy, submit, get_events = AIO_CALLS[os.uname().machine]
    context = ctypes.c_long()
    call(setup, 1, ctypes.byref(context))
    yield read
    call(destroy, context.value)


def by_sendfile(fd):
    with open(os.memfd_create("copy"), "rb") as copy:
        os.sendfile(copy.fileno(), fd, 0, SPAN)
        return os.pread(copy.fileno(), SPAN, 0)


def by_mapping(fd):
    """Python's own mmap would call fstat. A write from the mapping stops where SIGBUS would be."""
    map_file = ctypes.CDLL(None).mmap
    map_file.restype, span = ctypes.c_void_p, ctypes.c_size_t(SPAN)
    address = map_file(None, span, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    with open(os.memfd_create("copy"), "rb") as copy:
        try:
            for page in range(address, address + SPAN, mmap.PAGESIZE):
                kernel.call("write", copy.fileno(), ctypes.c_void_p(page), mmap.PAGESIZE)
        except OSError as error:
            assert error.errno == errno.EFAULT
        finally:
            kernel.call("munmap", ctypes.c_void_p(address), span)
        return os.pread(copy.fileno(), SPAN, 0).rstrip(b"\0")


@pytest.fixture(params=["read", "direct read", "aio", "direct aio", "sendfile", "mapping"])
def reader(request):
    """Flags to open a file with, and a function that reads all of it."""
    way = request.param.split()[-1]
    read = (request.getfixturevalue("by_aio") if way == "aio" else
            {"read": by_read, "sendfile": by_sendfile, "mapping": by_mapping}[way])
    return os.O_RDONLY | (os.O_DIRECT if "direct" in request.param else 0), read


def versions():
    """They grow and shrink, within a page and by pages, and hold no zeros."""
    return [noise(size).replace(b"\0", b"-") for size in (100, 300, 70_000, 9000, 8500, 20_000)]


def rewrite(path, data):
    with opened(path) as fd:
        os.write(fd, data)
        os.ftruncate(fd, len(data))


def test_open_file_is_read_to_its_new_end_after_the_notice(pair, reader):
    flags, read = reader
    (pair.stored / "file").touch()
    with opened(pair.b / "file", flags) as fd:
        for data in versions():
            rewrite(pair.a / "file", data)
            wait_until(lambda: read(fd) == data, f"{len(data)} bytes to show", 5)


def check_each_version(pair, how, flags, check):
    """Calls check(fd, data) straight after B has opened or locked a file that has just changed."""
    def look():
        with (opened(pair.b / "file", flags) if how == "open" else
              holding(held, "ofd", sharing.READ)) as fd:
            check(fd or held, data)

    (pair.stored / "file").touch()
    with opened(pair.b / "file", flags) if how == "lock" else contextlib.nullcontext() as held:
        for data in versions():
            (pair.b / "file").stat()
            before_the_notice(pair.mount_b, lambda: rewrite(pair.a / "file", data), look)


@pytest.mark.parametrize("how", ["open", "lock"])
def test_file_is_read_to_its_new_end_before_the_notice(pair, reader, how):
    flags, read = reader
    check_each_version(pair, how, flags, lambda fd, data: assert_same(read(fd), data))


@pytest.mark.parametrize("how", ["open", "lock"])
def test_seek_finds_the_new_end_before_the_notice(pair, how):
    def check(fd, data):
        assert os.lseek(fd, 0, os.SEEK_END) == len(data)
    check_each_version(pair, how, os.O_RDONLY, check)


def test_truncation_is_not_undone_by_the_mounts_own_raising_of_the_size(lab, server):
    """The threads that tell the kernel are held up, as on a busy machine."""
    def truncate_for(seconds):
        for turn in sharing.turns_for(seconds):
            for size in (1 << 20, turn % 4096):
                os.ftruncate(fd, size)
                for _ in range(20):
                    assert os.lseek(fd, 0, os.SEEK_END) == size
    mount = lab.mount(server, cache="none")
    with opened(mount / "file") as fd:
        truncate_for(0.1)
        with open(server.directory / "file", "ab") as local:  # This starts such a thread.
            local.write(bytes(1 << 20))
        with opened(mount / "file"):
            pass
        workers = [f"-p{task.name}" for task in Path(f"/proc/{mount.pid}/task").iterdir()
                   if "worker" in (task / "comm").read_text()]
        tracer = lab.spawn(["strace", "-o/dev/null", "-einject=writev:delay_enter=2ms", *workers])
        tracer.wait_for_log("attached")
        truncate_for(1)
        tracer.kill()
