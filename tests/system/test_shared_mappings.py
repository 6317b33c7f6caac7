"""Writers to different bytes of a page lose nothing, though a mapping writes whole pages."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import signal
import sqlite3
import struct

import pytest

import pairs
from harness import USER, acting_as, assert_same, fails_with, noise, opened, wait_until
from harness.program import Program
from harness.ring import Ring
from pairs import file_in, in_step, quiet_file, user_program
from sharing import (READ, UNLOCK, WRITE, briefly_and_at_length, can_lock, lock, meanwhile, paused,
                     turns_for)

pair, disk_lab = pairs.pair, pairs.disk_lab

ROWS = 64
ROW = 1000
SECTOR = 512  # O_DIRECT needs rows of this size.
COUNTER = struct.Struct("q")
LIBC = ctypes.CDLL(None)


def row(number, size=ROW):
    return bytes([1 + number]) * size


def all_rows(size=ROW):
    return b"".join(row(number, size) for number in range(ROWS))


def store_row(mapping, number, size=ROW):
    mapping[number * size:(number + 1) * size] = row(number, size)


@contextlib.contextmanager
def mapped(path):
    with opened(path, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        yield mapping


def assert_everywhere(file, data):
    for side in ("stored", "a", "b"):
        assert_same(getattr(file, side).read_bytes(), data, f"the file on {side}")


@pytest.mark.parametrize("ending", [pytest.param("msync", marks=pytest.mark.also_in_guest),
                                    "close"])
@pytest.mark.parametrize("start", ["together", "one after the other"])
def test_ranks_that_fill_alternate_rows_of_an_array_lose_none(pair, start, ending):
    def fill(path, rank, barrier):
        is_late = rank == 1 and start != "together"
        if is_late:
            barrier()
        with mapped(path) as array:
            if start == "together":
                barrier()
            for number in range(rank, ROWS, 2):
                store_row(array, number)
            if start != "together" and not is_late:
                barrier()
            barrier()
            if ending == "msync":
                array.flush()

    file = file_in(pair, bytes(ROWS * ROW))
    in_step(functools.partial(fill, file.a, 0), functools.partial(fill, file.b, 1))
    assert_everywhere(file, all_rows())


def test_counters_in_one_page_under_their_own_locks_lose_no_increment(pair):
    def count(path, offset, barrier):
        with opened(path) as fd, mmap.mmap(fd, 0) as page:
            barrier()
            for _ in range(increments):
                lock(fd, "posix", WRITE, offset, COUNTER.size, wait=True)
                COUNTER.pack_into(page, offset, COUNTER.unpack_from(page, offset)[0] + 1)
                page.flush()
                lock(fd, "posix", UNLOCK, offset, COUNTER.size)

    file, increments = file_in(pair, bytes(2 * COUNTER.size)), 300
    in_step(functools.partial(count, file.a, 0), functools.partial(count, file.b, COUNTER.size))
    assert struct.unpack("qq", file.stored.read_bytes()) == (increments, increments)


@contextlib.contextmanager
def by_write(path):
    with opened(path, os.O_WRONLY) as fd:
        yield functools.partial(os.pwrite, fd)


@contextlib.contextmanager
def by_direct_write(path):
    def write(data, offset):
        aligned[:] = data
        return os.pwrite(fd, aligned, offset)
    with opened(path, os.O_WRONLY | os.O_DIRECT) as fd, mmap.mmap(-1, SECTOR) as aligned:
        yield write


@contextlib.contextmanager
def by_ring(path):
    with Ring(path.parent) as ring:
        yield functools.partial(ring.pwrite, ring.attach(path, os.O_WRONLY))


WRITERS = {"write": by_write, "direct": by_direct_write, "ring": by_ring}
each_side = pytest.mark.parametrize("side", ["a", "b"], ids=["same mount", "other mount"])


@each_side
@pytest.mark.parametrize("way", WRITERS)
def test_mapping_and_writer_that_take_alternate_rows_lose_none(pair, way, side):
    file = file_in(pair, bytes(ROWS * SECTOR))
    with acting_as(USER), mapped(file.a) as array, WRITERS[way](getattr(file, side)) as write:
        for number in range(0, ROWS, 2):
            store_row(array, number, SECTOR)
            assert write(row(number + 1, SECTOR), (number + 1) * SECTOR) == SECTOR
        array.flush()
    assert_everywhere(file, all_rows(SECTOR))


@each_side
def test_mapped_header_and_appends_to_its_page_lose_nothing(pair, side):
    file, size = file_in(pair, bytes(ROWS)), 100
    with (acting_as(USER), mapped(file.a) as header,
          opened(getattr(file, side), os.O_WRONLY | os.O_APPEND) as log):
        for number in range(ROWS):
            store_row(header, number, 1)
            os.write(log, row(number, size))
            if number % 8 == 7:
                header.flush()
    assert_everywhere(file, all_rows(1) + all_rows(size))


@pytest.mark.parametrize("way", ["write", "mapping"])
def test_mount_that_was_stopped_with_dirty_pages_keeps_what_another_wrote_meanwhile(pair, way):
    def fill_even_rows(pause):
        with mapped(file.a) as array:
            for number in range(0, ROWS, 2):
                store_row(array, number)
            pause()
            array.flush()

    def fill_odd_rows(barrier):
        with mapped(file.b) if way == "mapping" else by_write(file.b) as target:
            for number in range(1, ROWS, 2):
                if way == "mapping":
                    store_row(target, number)
                else:
                    target(row(number), number * ROW)

    file = file_in(pair, bytes(ROWS * ROW))
    with user_program(fill_even_rows) as first:
        first.wait()
        with paused(pair.mount_a):
            in_step(fill_odd_rows)
        first.finish()
    assert_everywhere(file, all_rows())


def connect(top, timeout=10):
    return contextlib.closing(sqlite3.connect(top / "db", timeout, isolation_level=None))


@pytest.mark.parametrize("start", ["together", "one after the other"])
def test_sqlite_in_wal_mode_keeps_every_commit_or_says_that_it_is_locked(pair, start):
    """A program that is refused starts again, so it gets in once the other has finished."""
    def insert(top, rank, barrier):
        done = 0
        waits_inside = rank == 0 and start != "together"
        if not waits_inside:
            barrier()
        while done < commits:
            try:
                with connect(top, timeout=0.05) as db:
                    db.execute("pragma synchronous = off")
                    while done < commits:
                        db.execute("insert into log values (?, randomblob(300))", [rank])
                        done += 1
                        if waits_inside and done == 1:
                            barrier()
            except sqlite3.OperationalError as error:
                assert str(error) == "database is locked", error.sqlite_errorname

    commits = 200
    with acting_as(USER), connect(pair.stored) as db:
        db.executescript("pragma journal_mode = wal; create table log (rank, padding)")
    in_step(functools.partial(insert, pair.a, 0), functools.partial(insert, pair.b, 1))
    for top in (pair.a, pair.b, pair.stored):
        with acting_as(USER), connect(top) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            assert db.execute("select rank, count(*) from log group by rank").fetchall() == \
                [(0, commits), (1, commits)]


@pytest.mark.parametrize("first, second", [("a", "b"), ("a", "stored"), ("stored", "a")])
@pytest.mark.parametrize("start", ["turns it on", "opens it", "opens it read-only"])
def test_wal_database_is_locked_for_others_until_its_last_user_on_one_machine_has_gone(
        pair, first, second, start):
    def can_read(side):
        def look(barrier):
            with connect(getattr(pair, side), timeout=0) as db:
                try:
                    return db.execute("select count(*) from log").fetchone() == (0,)
                except sqlite3.OperationalError as error:
                    assert str(error) == "database is locked"
        return bool(*in_step(look))

    def use(pause, script, mode):
        uri = f"file:{getattr(pair, first)}/db?mode={mode}"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            db.executescript(f"{script} select * from log")
            pause()

    script = "pragma journal_mode = wal; create table log (row);"
    if start != "turns it on":
        with acting_as(USER), connect(pair.stored) as db:
            db.executescript(script)
        script = ""
    mode = "ro" if start == "opens it read-only" else "rwc"
    with (user_program(lambda pause: use(pause, script, mode)) as one,
          user_program(lambda pause: (pause(), use(pause, "", "rw"))) as another):
        one.wait()
        assert not can_read(second)
        another.wait()
        another.go_on()
        another.wait()
        one.finish()
        assert not can_read(second)
        another.finish()
    assert can_read(second)


def test_read_only_export_keeps_no_writer_out_of_a_wal_database(lab):
    server = lab.server(args=["--read-only"])
    mount = lab.mount(server)
    with connect(server.directory) as db:
        db.executescript("pragma journal_mode = wal; create table log (row)")
    shared_range = 0x40000002, 510
    with opened(mount / "db", os.O_RDONLY) as reader:
        with opened(server.directory / "db") as local:
            lock(local, "ofd", READ, *shared_range)
            with fails_with(errno.EAGAIN):
                lock(reader, "ofd", READ, *shared_range)
        lock(reader, "ofd", READ, *shared_range)
        assert can_lock(server.directory / "db", "ofd", READ, *shared_range)


@pytest.mark.parametrize("descriptor", ["the mapping's", "another"])
def test_seek_finds_data_that_was_stored_through_a_mapping(pair, descriptor):
    """A file system may call a hole data, but never the reverse."""
    file, offset = file_in(pair, b""), 1 << 20
    os.truncate(file.stored, 4 << 20)
    with (acting_as(USER), opened(file.a, os.O_RDONLY) as other, opened(file.a) as own,
          mmap.mmap(own, 0) as mapping):
        fd = other if descriptor == "another" else own
        mapping[offset:offset + 4] = b"data"
        assert os.lseek(fd, 0, os.SEEK_DATA) <= offset
        assert os.lseek(fd, offset, os.SEEK_DATA) == offset
        assert os.lseek(fd, offset, os.SEEK_HOLE) >= offset + 4


@pytest.mark.parametrize("zeroing", ["punch", "zero range", "truncate on B"])
def test_store_of_what_a_byte_was_before_it_was_zeroed_is_kept(pair, zeroing):
    for _ in range(20):
        file = file_in(pair, b"x" * 8192)
        with acting_as(USER), opened(file.a, os.O_WRONLY | os.O_APPEND) as log, \
                opened(file.a, os.O_RDWR) as fd:
            os.write(log, b"x")
            with mmap.mmap(fd, 8192) as mapping:
                assert mapping[100] == ord("x")
                if zeroing == "truncate on B":
                    os.truncate(file.b, 100)
                    os.truncate(file.b, 8192)
                else:
                    mode = 3 if zeroing == "punch" else 17
                    assert not LIBC.fallocate(fd, mode, ctypes.c_long(100), ctypes.c_long(200))
                mapping[100:300] = b"x" * 200
                mapping.flush()
        assert file.stored.read_bytes()[:300] == b"x" * 300


@pytest.mark.parametrize("cached_by", [pytest.param("the mapping", marks=pytest.mark.also_in_guest),
                                       "a write", "an earlier open", "an open reader",
                                       "an earlier open for writing"])
def test_store_spares_a_local_write_to_the_same_page(pair, cached_by):
    file = quiet_file(pair)
    with acting_as(USER), contextlib.ExitStack() as stack:
        if cached_by == "an earlier open":
            file.a.read_bytes()
        elif cached_by == "an earlier open for writing":
            with mapped(file.a) as mapping:
                assert mapping[0]
            file.a.read_bytes()
        elif cached_by == "an open reader":
            os.read(stack.enter_context(opened(file.a, os.O_RDONLY)), 1)
        fd = stack.enter_context(opened(file.a, os.O_RDWR))
        if cached_by == "a write":
            os.write(fd, b"w" * mmap.PAGESIZE)
            os.fsync(fd)
        with mmap.mmap(fd, 0) as mapping, by_write(file.stored) as write:
            mapping[0] = ord("a")
            write(b"l", 1)
    assert file.stored.read_bytes()[:2] == b"al"


@pytest.mark.parametrize("stride", [64, 2048], ids=["many runs", "few runs"])
def test_write_back_spares_a_local_program_that_keeps_writing_between_its_bytes(pair, stride):
    """The local program counts, so a write-back that put back any old byte would show."""
    def store(barrier):
        with mapped(file.a) as array:
            barrier()
            for number in range(300):
                array[:-1:stride] = bytes([number % 255 + 1]) * (size // stride)
                array.flush()
            array[-1] = 1
            array.flush()

    def count(barrier):
        with mapped(file.stored) as array:
            barrier()
            total = 0
            while not array[-1]:
                assert COUNTER.unpack_from(array, COUNTER.size) == (total,)
                total += 1
                COUNTER.pack_into(array, COUNTER.size, total)

    size = 2 * mmap.PAGESIZE
    file = file_in(pair, bytes(size))
    in_step(store, count)
    assert set(file.stored.read_bytes()[::stride]) == {299 % 255 + 1}


def sync(path):
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


# Each has the kernel write a mapping back at a moment of its own.
NEIGHBOURS = {"read": lambda file: file.a.read_bytes(), "fsync": lambda file: sync(file.a),
              "touch on B": lambda file: os.utime(file.b)}


@briefly_and_at_length(0.5)
@pytest.mark.parametrize("beside", [pytest.param("read", marks=pytest.mark.also_in_guest),
                                    "fsync", "touch on B"])
def test_store_does_not_outlive_an_open_that_truncates(pair, beside, seconds):
    file = file_in(pair, b"")
    with acting_as(USER), meanwhile(lambda: NEIGHBOURS[beside](file)):
        for _ in turns_for(seconds):
            with opened(file.a, os.O_RDWR) as fd:
                os.write(fd, all_rows()[:9 * ROW])
                with mmap.mmap(fd, 0) as array:
                    array[6 * ROW] = 0
                    os.close(os.open(file.a, os.O_WRONLY | os.O_TRUNC))
            assert file.stored.stat().st_size == 0


@briefly_and_at_length(0.5)
@pytest.mark.parametrize("target", [(COUNTER.size, mmap.PAGESIZE), (0, mmap.PAGESIZE + 1)],
                         ids=["first page", "last page"])
def test_copy_spares_stores_to_other_bytes_of_its_pages(pair, target, seconds):
    start, end = target
    counter = 0 if start else 2 * mmap.PAGESIZE - COUNTER.size
    file, data = file_in(pair, bytes(2 * mmap.PAGESIZE)), noise(end - start)
    with (acting_as(USER), opened(file.a) as fd, opened(pair.a / "source") as source,
          mmap.mmap(fd, 0) as array):
        os.write(source, data)
        with meanwhile(lambda: os.copy_file_range(source, fd, len(data), 0, start)):
            for total in turns_for(seconds):
                assert COUNTER.unpack_from(array, counter) == (total,)
                COUNTER.pack_into(array, counter, total + 1)
    stored = file.stored.read_bytes()
    assert COUNTER.unpack_from(stored, counter) == (total + 1,)
    assert_same(stored[start:end], data)


def test_write_back_of_many_runs_is_heard_of_on_the_other_mount(pair):
    file, data = file_in(pair, bytes(1 << 20)), b"\1\0" * (1 << 19)
    with acting_as(USER), opened(file.b, os.O_RDONLY) as reader, mapped(file.a) as array:
        assert os.pread(reader, len(data), 0) == bytes(len(data))
        array[:] = data
        array.flush()
        assert_same(os.pread(reader, len(data), 0), data, "the file on B")


@pytest.mark.also_in_guest
def test_write_back_is_cut_to_fit_a_server_that_returns_with_smaller_messages(lab):
    def store(pause):
        with mapped(mount / "file") as array:
            array[:] = data
            pause()
            array.flush()

    server = lab.server(settings={"max_message_size": "1MiB"})
    mount, data = lab.mount(server), noise(4 << 20)
    (server.directory / "file").write_bytes(bytes(len(data)))
    with Program(store) as program:
        program.wait()
        server.signal(signal.SIGSTOP)
        program.go_on()
        wait_until(lambda: sum(path["inflight"] for path in mount.paths()) > 1, "the write-back")
        server.settings["max_message_size"] = "64KiB"
        server.restart(kill=True)
        program.wait()
    assert_same((server.directory / "file").read_bytes(), data, "the stored file")


def test_write_back_of_many_runs_to_a_full_disk_fails(lab):
    mount = lab.mount(lab.server(directory=lab.tmpfs(size="1m")))
    with opened(mount / "file") as fd:
        os.ftruncate(fd, 2 << 20)
        with mmap.mmap(fd, 0) as array:
            array[::2] = b"x" * (1 << 20)
            with fails_with(errno.ENOSPC):
                array.flush()
