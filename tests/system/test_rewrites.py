"""Whoever reads a file that is rewritten again and again, as by `echo >f`, never finds zeros."""

import contextlib
import ctypes
import errno
import functools
import itertools
import mmap
import os
import time

import pytest

import pairs
from harness import USER, acting_as, kernel, opened, wait_until
from pairs import QUIET_DATA, file_in, quiet_file
from sharing import briefly_and_at_length, meanwhile, turns_for

pair, disk_lab = pairs.pair, pairs.disk_lab

SPAN = 256 << 10  # More than any file here holds.
ONE_SIZE = [len(QUIET_DATA)]
# Within a page, over a page, and over the 128 KiB that the kernel reads ahead.
MANY_SIZES = [100, 9000, 7, 140_000, 4096, 5000, 200_000, 300]
# The writer's side, and the readers'.
PLACES = {"one mount": ("a", "a"), "two mounts": ("a", "b"), "local writer": ("stored", "b")}
HABITS = ["reopens", "stays open", "opened when quiet"]


def by_read(fd):
    return os.pread(fd, SPAN, 0)


def by_sendfile(fd):
    with open(os.memfd_create("copy"), "rb") as copy:
        return os.pread(copy.fileno(), os.sendfile(copy.fileno(), fd, 0, SPAN), 0)


def by_mapping(fd):
    """A write from the mapping stops where SIGBUS would be. Any page may be the last of some
    version, so zeros that end a page are dropped, but a page of nothing else is kept."""
    map_file = ctypes.CDLL(None).mmap
    map_file.restype, span = ctypes.c_void_p, ctypes.c_size_t(SPAN)
    address = map_file(None, span, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    pages = []
    with open(os.memfd_create("copy"), "rb") as copy:
        try:
            for start in range(address, address + SPAN, mmap.PAGESIZE):
                if kernel.call("pwrite", copy.fileno(), ctypes.c_void_p(start), mmap.PAGESIZE,
                               ctypes.c_long(0)) < mmap.PAGESIZE:
                    break
                pages.append(os.pread(copy.fileno(), mmap.PAGESIZE, 0))
        except OSError as error:
            assert error.errno == errno.EFAULT
        finally:
            kernel.call("munmap", ctypes.c_void_p(address), span)
    return b"".join(page.rstrip(b"\0") or page for page in pages)


WAYS = {"read": by_read, "sendfile": by_sendfile, "mapping": by_mapping}


def rewrite(path, turn, sizes):
    data = bytes([ord("A") + turn % 26]) * sizes[turn % len(sizes)]
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        assert os.write(fd, data) == len(data)
    return data


def read_during_rewrites(pair, place, readers, sizes, seconds):
    """Each reader is a habit and a way, and runs in a process of its own."""
    def read(way, fd):
        with opened(source, os.O_RDONLY) if fd is None else contextlib.nullcontext(fd) as fd:
            return WAYS[way](fd)

    def check(way, fd):
        found = read(way, fd)
        zeros, size = found.count(0), len(found)
        assert not zeros, f"{way} gave {zeros} zeros in {size} bytes, from byte {found.index(0)}"
        if sizes == ONE_SIZE:
            assert size in (0, *sizes), f"{way} gave a part: {found}"
            # A mapping can change while it is copied.
            assert way == "mapping" or len(set(found)) <= 1, f"{way} gave a mixture: {found}"

    is_quiet = any(habit == "opened when quiet" for habit, _ in readers)
    file = quiet_file(pair) if is_quiet else file_in(pair, QUIET_DATA)
    target, source = (getattr(file, side) for side in PLACES[place])
    with acting_as(USER), contextlib.ExitStack() as stack:
        def open_for(habit):
            return [(way, stack.enter_context(opened(source, os.O_RDONLY)))
                    for its_habit, way in readers if its_habit == habit]

        uses = open_for("opened when quiet")
        for use in uses:
            assert read(*use) == QUIET_DATA
        if any(habit == "stays open" for habit, _ in readers):
            rewrite(target, 0, sizes)
        uses += open_for("stays open")
        uses += [(way, None) for habit, way in readers if habit == "reopens"]
        with meanwhile(*(functools.partial(check, *use) for use in uses)):
            for turn in turns_for(seconds, at_least=2 * len(MANY_SIZES)):
                last = rewrite(target, turn, sizes)
        for use in uses:
            wait_until(lambda: read(*use) == last, f"the last version to show to {use[0]}", 5)


def each_case(test):
    for name, values in [("way", WAYS), ("habit", HABITS), ("place", PLACES)]:
        test = pytest.mark.parametrize(name, values)(test)
    return test


@each_case
def test_file_of_one_size_is_empty_or_whole(pair, place, habit, way):
    read_during_rewrites(pair, place, [(habit, way)] * 2, ONE_SIZE, 0.25)


@each_case
def test_file_of_many_sizes_has_no_zeros(pair, place, habit, way):
    read_during_rewrites(pair, place, [(habit, way)] * 2, MANY_SIZES, 0.25)


@briefly_and_at_length(0.7)
@pytest.mark.parametrize("place", [
    "one mount", pytest.param("two mounts", marks=pytest.mark.also_in_guest), "local writer"])
def test_readers_of_every_kind_at_once_find_no_zeros(pair, place, seconds):
    read_during_rewrites(pair, place, list(itertools.product(HABITS, WAYS)), MANY_SIZES, seconds)


@briefly_and_at_length(2)
@pytest.mark.parametrize("mount_is", ["in place", "covered"])
def test_readers_that_keep_a_file_open_find_no_zeros_however_often_it_shrinks(
        pair, mount_is, seconds):
    def check(fd):
        assert 0 not in by_read(fd)

    file = file_in(pair, b"x" * SPAN)
    with contextlib.ExitStack() as stack:
        with acting_as(USER):
            fds = [stack.enter_context(opened(file.b, os.O_RDWR)) for _ in range(4)]
        if mount_is == "covered":
            kernel.mount("cover", pair.mount_b.path, "tmpfs")
            stack.callback(kernel.call, "umount2", pair.mount_b.path, 0)
        with acting_as(USER), meanwhile(*(functools.partial(check, fd) for fd in fds)):
            for turn in turns_for(seconds):
                rewrite(file.stored, turn, MANY_SIZES)
                if turn % 3 == 0:
                    time.sleep(0.0002)


# Each has the kernel take a size: that of a seek only if nothing crosses it, the others always.
SIZE_TAKERS = {
    "seek": lambda fd, path: (os.lseek(fd, 0, os.SEEK_END), os.fstat(fd)),
    "chmod": lambda fd, path: (os.fchmod(fd, 0o664), os.fchmod(fd, 0o644)),
    "link": lambda fd, path: os.link(path, f"{path}.{time.monotonic_ns()}"),
    "truncate": lambda fd, path: os.truncate(path, 0),
}


@briefly_and_at_length(2)
@pytest.mark.parametrize("place, beside", [
    *((place, "seek") for place in PLACES),
    *(("local writer", beside) for beside in ["chmod", "link", "truncate"]),
    pytest.param("two mounts", "chmod", marks=pytest.mark.also_in_guest)])
def test_pages_that_are_read_or_wait_in_a_pipe_keep_their_bytes(pair, place, beside, seconds):
    """So do those in a socket."""
    def read():
        assert 0 not in by_read(fd)

    def sender(delay):
        def send():
            if size := os.sendfile(inlet, fd, 0, 64 << 10):
                time.sleep(delay)
                assert 0 not in os.read(outlet, size)

        outlet, inlet = os.pipe()
        for end in (outlet, inlet):
            stack.callback(os.close, end)
        return send

    file = file_in(pair, QUIET_DATA)
    target, source = (getattr(file, side) for side in PLACES[place])
    with (acting_as(USER), opened(source, os.O_RDONLY) as fd, contextlib.ExitStack() as stack,
          meanwhile(*map(sender, [0, 0.001, 0.002]), read,
                    lambda: SIZE_TAKERS[beside](fd, source))):
        for turn in turns_for(seconds, at_least=100):
            rewrite(target, turn, MANY_SIZES)
            time.sleep(0.0001)


@pytest.mark.slow
def test_link_to_a_file_that_is_being_rewritten_does_not_wait_for_a_probe_to_give_up(pair):
    """That takes 1 s."""
    def link():
        start = time.monotonic()
        SIZE_TAKERS["link"](fd, file.a)
        assert time.monotonic() - start < 0.95

    file = file_in(pair, QUIET_DATA)
    with (acting_as(USER), opened(file.a, os.O_RDONLY) as fd,
          meanwhile(link, *[lambda: by_read(fd)] * 2)):
        for turn in turns_for(12):
            rewrite(file.b, turn, MANY_SIZES)


def test_open_directory_shows_its_new_size_after_a_chmod(pair):
    (pair.a / "directory").mkdir()
    with opened(pair.a / "directory", os.O_RDONLY) as fd:
        os.fchmod(fd, 0o700)
        empty = os.fstat(fd).st_size
        for number in range(40):
            (pair.a / "directory" / f"{number:0200}").touch()
        assert empty < os.fstat(fd).st_size == (pair.stored / "directory").stat().st_size
