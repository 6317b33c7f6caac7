"""A file grows while a mapping keeps changing its last page, whose end the kernel then zeroes."""

import contextlib
import ctypes
import mmap
import os
import time
from types import SimpleNamespace

import pytest

import pairs
from harness import USER, acting_as, assert_same, opened, run
from pairs import file_in, in_step
from sharing import briefly_and_at_length, give_to_user, meanwhile, turns_for

pair, disk_lab = pairs.pair, pairs.disk_lab

HEADER = 64
RECORD = 100
RECORDS = 100  # They cross two ends of pages.
RECORDS_IN_A_PAGE = 30


def record(number):
    return bytes([1 + number]) * RECORD


def offset_of(number):
    return HEADER + number * RECORD


ALL_RECORDS = b"".join(map(record, range(RECORDS)))


@contextlib.contextmanager
def busy_header(path, *others, unmaps=False):
    """A process keeps storing to the file's header, and writing that back. Unlike msync, munmap
    does so without the inode's lock, and so in the middle of a write."""
    def store():
        for _ in range(2):
            header[0] = header[0] % 255 + 1
        if unmaps:
            mmap.mmap(fd, HEADER).close()
        else:
            header.flush()

    with (opened(path, os.O_RDWR) as fd, mmap.mmap(fd, HEADER) as header,
          meanwhile(store, *others)):
        yield fd


@contextlib.contextmanager
def mapped_past_the_end(fd):
    """The first page. Python's own mmap would ask for the size first."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.POINTER(ctypes.c_char * mmap.PAGESIZE)
    page = libc.mmap(None, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd,
                     ctypes.c_long(0))
    yield page.contents
    assert libc.munmap(page, mmap.PAGESIZE) == 0


def assert_records(file, records):
    for side in ("stored", "a", "b"):
        assert_same(getattr(file, side).read_bytes()[HEADER:], records, f"the records on {side}")


@briefly_and_at_length(1)
@pytest.mark.parametrize("side", ["a", "b", "stored"],
                         ids=["same mount", "other mount", "local program"])
def test_appended_records_are_kept_and_never_read_as_zeros(pair, side, seconds):
    def read():
        found = os.pread(reader, offset_of(RECORDS), HEADER)
        assert_same(found, ALL_RECORDS[:len(found)], "what a reader found")

    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        with (acting_as(USER), opened(file.a, os.O_RDWR) as reader, busy_header(file.a, read),
              opened(getattr(file, side), os.O_WRONLY | os.O_APPEND) as log):
            for number in range(RECORDS):
                os.write(log, record(number))
                os.pread(reader, 1, 0)
        assert_records(file, ALL_RECORDS)
        file.a.unlink()


@briefly_and_at_length(1)
@pytest.mark.parametrize("unmaps", [False, True], ids=["msync", "munmap"])
@pytest.mark.parametrize("way", ["write", "fallocate", "truncate"])
def test_extending_the_file_keeps_what_another_mount_has_just_added(pair, way, unmaps, seconds):
    for _ in turns_for(seconds, at_least=3):
        file, records = file_in(pair, bytes(HEADER)), b""
        with (acting_as(USER), busy_header(file.a, unmaps=unmaps) as fd,
              opened(file.b, os.O_WRONLY) as other):
            for number in range(0, RECORDS, 2):
                os.pwrite(other, record(number), offset_of(number))
                os.pread(fd, 1, 0)
                if way == "write":
                    os.pwrite(fd, record(number + 1), offset_of(number + 1))
                elif way == "fallocate":
                    os.posix_fallocate(fd, offset_of(number + 1), RECORD)
                else:
                    os.ftruncate(fd, offset_of(number + 2))
                records += record(number)
                records += record(number + 1) if way == "write" else bytes(RECORD)
        assert_records(file, records)
        file.a.unlink()


@briefly_and_at_length(1)
def test_extending_the_file_keeps_what_was_added_while_its_mode_changes(pair, seconds):
    """For a new mode the mount looks the file up itself, and the kernel ignores that size."""
    def change_mode():
        file.stored.chmod(file.stored.stat().st_mode ^ 0o004)

    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        with (acting_as(USER), busy_header(file.a, change_mode) as fd,
              opened(file.b, os.O_WRONLY) as other):
            for number in range(0, RECORDS, 2):
                os.pwrite(other, record(number), offset_of(number))
                os.pread(fd, 1, 0)
                os.pwrite(fd, record(number + 1), offset_of(number + 1))
        assert_records(file, ALL_RECORDS)
        file.a.unlink()


@briefly_and_at_length(1)
@pytest.mark.parametrize("added", [record(0), record(0) * 50], ids=["in its page", "past it"])
def test_first_write_keeps_what_was_added_while_it_waited_for_a_cpu(pair, added, seconds):
    def write_late(barrier):
        """It runs only while the other waits for its page, so it then waits for that page too."""
        with opened(file.a, os.O_RDWR) as fd:
            os.sched_setaffinity(0, [cpu])
            barrier()
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            while not has_begun[0]:
                pass
            os.pwrite(fd, record(1), HEADER + len(added))
            barrier()

    def store(barrier):
        with opened(file.a, os.O_RDWR) as fd, mmap.mmap(fd, HEADER) as header:
            os.sched_setaffinity(0, [cpu])
            barrier()
            end, has_begun[0] = time.monotonic() + 0.005, 1
            while time.monotonic() < end:
                assert header[0] == 0
            header[0] = 1
            barrier()

    def add(barrier):
        with opened(file.stored, os.O_WRONLY) as fd:
            barrier()
            while not has_begun[0]:
                pass
            os.pwrite(fd, added, HEADER)
            barrier()

    cpu = min(os.sched_getaffinity(0))
    for _ in turns_for(seconds):
        file, has_begun = file_in(pair, bytes(HEADER)), mmap.mmap(-1, 1)
        in_step(write_late, store, add)
        assert_same(file.stored.read_bytes()[HEADER:], added + record(1), "the records")
        file.a.unlink()


@briefly_and_at_length(1)
def test_first_write_keeps_what_was_added_when_only_a_bind_mount_is_writable(lab, seconds):
    server = lab.server(directory=lab.disk())
    give_to_user(server.directory)
    mount, bound = lab.mount(server), lab.directory()
    run(["mount", "--bind", mount.path, bound])
    try:
        run(["mount", "-o", "remount,bind,ro", mount.path])
        pair = SimpleNamespace(a=bound, b=mount.path, stored=server.directory)
        test_first_write_keeps_what_was_added_while_it_waited_for_a_cpu(pair, record(0), seconds)
    finally:
        run(["umount", "--lazy", bound])


def test_writer_goes_on_while_each_append_has_a_large_mapping_written_back(pair):
    """The appends outlast the writes, so a writer that they starve never ends."""
    def store():
        mapping[mmap.PAGESIZE::mmap.PAGESIZE] = os.urandom(size // mmap.PAGESIZE - 1)

    def append():
        os.write(log, b"a" * 10)
        time.sleep(0.01)

    size = 8 << 20
    file = file_in(pair, bytes(size))
    with (opened(file.a, os.O_RDWR) as fd, mmap.mmap(fd, size) as mapping,
          opened(file.b, os.O_WRONLY | os.O_APPEND) as log, meanwhile(store, append)):
        for number in range(RECORDS):
            os.pwrite(fd, record(number), 0)
            time.sleep(0.01)
    assert_same(file.stored.read_bytes()[:RECORD], record(RECORDS - 1), "the last write")


@briefly_and_at_length(1)
@pytest.mark.parametrize("side", ["a", "b"], ids=["same mount", "other mount"])
def test_zeros_that_are_stored_over_a_new_record_are_kept(pair, side, seconds):
    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        with acting_as(USER), busy_header(file.a) as fd:
            for number in range(RECORDS // 2):
                with opened(getattr(file, side), os.O_WRONLY | os.O_APPEND) as log:
                    os.write(log, record(number))
                with mmap.mmap(fd, offset_of(number + 1)) as mapping:
                    assert_same(mapping[offset_of(number):], record(number), "the new record")
                    mapping[offset_of(number):] = bytes(RECORD)
        assert_records(file, bytes(RECORDS // 2 * RECORD))
        file.a.unlink()


@briefly_and_at_length(1)
@pytest.mark.parametrize("unmaps", [False, True], ids=["msync", "munmap"])
def test_zeros_that_are_stored_over_the_programs_own_write_are_kept(pair, unmaps, seconds):
    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        with (acting_as(USER), busy_header(file.a, unmaps=unmaps) as fd,
              mapped_past_the_end(fd) as page):
            for number in range(RECORDS_IN_A_PAGE):
                os.pwrite(fd, record(number), offset_of(number))
                page[offset_of(number):offset_of(number + 1)] = bytes(RECORD)
        assert_records(file, bytes(RECORDS_IN_A_PAGE * RECORD))
        file.a.unlink()


@briefly_and_at_length(1)
def test_what_a_truncation_has_added_can_be_set_and_cleared(pair, seconds):
    def extend(barrier):
        with opened(file.a, os.O_RDWR) as fd:
            for number in range(RECORDS_IN_A_PAGE):
                os.ftruncate(fd, offset_of(number + 1))
                barrier()
                barrier()

    def use(barrier):
        with opened(file.a, os.O_RDWR) as fd, mapped_past_the_end(fd) as page:
            for number in range(RECORDS_IN_A_PAGE):
                place = slice(offset_of(number), offset_of(number + 1))
                barrier()
                page[place], end = record(number), time.monotonic() + 0.001
                while time.monotonic() < end:
                    assert page[place] == record(number)
                page[place] = bytes(RECORD)
                barrier()

    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        in_step(extend, use)
        assert_records(file, bytes(RECORDS_IN_A_PAGE * RECORD))
        file.a.unlink()


@briefly_and_at_length(1)
@pytest.mark.parametrize("replies", [False, True], ids=["alone", "and replies"])
@pytest.mark.parametrize("way", ["pread", "sendfile", "lseek", "fsync"])
def test_consumer_that_polls_can_clear_each_record_as_it_shows(pair, way, replies, seconds):
    """Unlike pread, sendfile asks the mount nothing, so it sees a size the moment that it rises.
    lseek and fsync ask with the inode's lock. Another program may be first to read the page."""
    numbers = range(0, RECORDS_IN_A_PAGE, 1 + replies)
    cleared = bytes(RECORD) + b"r" * RECORD * replies

    def produce(barrier):
        with opened(file.b, os.O_WRONLY) as fd:
            for number in numbers:
                barrier()
                os.pwrite(fd, record(number), offset_of(number))

    def consume(barrier):
        def shows(offset):
            if way == "pread":
                return len(os.pread(fd, RECORD, offset)) == RECORD
            if way == "lseek":
                return os.lseek(fd, 0, os.SEEK_END) > offset
            if way == "fsync":
                os.fsync(fd)
            return os.sendfile(sink, fd, offset, RECORD) == RECORD

        with opened(file.a, os.O_RDWR) as fd, opened(os.devnull, os.O_WRONLY) as sink:
            for number in numbers:
                barrier()
                while not shows(offset_of(number)):
                    pass
                with mapped_past_the_end(fd) as page:
                    page[offset_of(number):offset_of(number + 1)] = bytes(RECORD)
                    if replies:
                        os.pwrite(fd, b"r" * RECORD, offset_of(number + 1))

    for _ in turns_for(seconds, at_least=3):
        file = file_in(pair, bytes(HEADER))
        with opened(file.a, os.O_RDONLY) as reader, meanwhile(lambda: os.pread(reader, 1, 0)):
            in_step(produce, consume)
        assert_records(file, cleared * len(numbers))
        file.a.unlink()
