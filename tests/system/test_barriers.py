"""When A's change returns, B has dropped what it cached of it. And what that wait may cost.

The server gives no grant for what it has just recalled, and B then has nothing to drop. So each
change here is made to a fresh object, which B is first seen to answer from its cache.
"""

import contextlib
import errno
import itertools
import mmap
import os
import stat
import time
from types import SimpleNamespace

import pytest

import pairs
from gauges import server_gauges
from harness import IN_GUEST, USER, acting_as, opened, wait_until
from pairs import QUIET_DATA, file_in, in_step, quiet_file
from sharing import (Background, as_user, briefly_and_at_length, give_to_user, holding, meanwhile,
                     paused, requests_for, turns_for)

pair = pairs.pair
counts_recalls = pytest.mark.no_bystanders("their grants are recalled too")

TURNS = 5 if IN_GUEST else 25
CACHED_REQUESTS = {"lookup", "getattr", "readdir", "readlink", "getxattr", "listxattr"}


@pytest.fixture(scope="module", params=["auto", "loose"])
def cache(request):
    return request.param


@pytest.fixture(scope="module")
def disk_lab(request, lanes, cache):
    yield from pairs.open_disk_lab(request.config, lanes, cache=cache)


@contextlib.contextmanager
def counting(server):
    """Gives the server's recalls and timeouts during the block, once that has ended."""
    counts, before = SimpleNamespace(), server_gauges(server)
    yield counts
    after = server_gauges(server)
    counts.recalls, counts.timeouts = (after.get(name, 0) - before.get(name, 0)
                                       for name in ("recalls_total", "recall_timeouts_total"))


def without_timeouts(server, attempt):
    """attempt()'s result and recalls. A busy machine can stall a mount for 100 ms, which ends the
    promise, so an attempt in which a recall timed out is made again."""
    timeouts = []
    for _ in range(3):
        with counting(server) as counts:
            result = attempt()
        if not counts.timeouts:
            return result, counts.recalls
        timeouts.append(counts.timeouts)
    pytest.fail(f"recalls timed out in every attempt: {timeouts}")


def fresh_directories(pair, count):
    """Their names. Each holds a file with an extended attribute, a link, and a directory."""
    first = len(os.listdir(pair.stored))
    names = [str(number) for number in range(first, first + count)]
    with acting_as(USER):
        for top in (pair.stored / name for name in names):
            (top / "inner").mkdir(parents=True)
            (top / "file").write_text("old")
            os.setxattr(top / "file", "user.note", b"old")
            (top / "link").symlink_to("old")
    return names


def until_cached(mount, look):
    wait_until(lambda: not CACHED_REQUESTS & set(requests_for(mount, lambda: as_user(look))),
               "answers from the cache")


def outcome(look, top):
    try:
        return look(top)
    except OSError as error:
        return errno.errorcode[error.errno]


def listing(top):
    return sorted(os.listdir(top))


def attribute(field, name="file"):
    return lambda top: getattr((top / name).lstat(), field)


def mode(top):
    return stat.filemode((top / "file").stat().st_mode)


def create(top):
    (top / "new").write_text("new")


def append(top):
    with opened(top / "file", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"more")


def remove(top):
    (top / "file").unlink()


def rename(top):
    (top / "file").rename(top / "new")


def chmod(top):
    (top / "file").chmod(0o400)


def replace_link(top):
    (top / "new").symlink_to("new")
    (top / "new").rename(top / "link")


# What A does to a directory, and how B looks at the directory.
CHANGES = {
    "create, list": (create, listing),
    "create, stat": (create, attribute("st_size", "new")),
    "rewrite, stat": (lambda top: (top / "file").write_text("longer"), attribute("st_size")),
    "append, stat": (append, attribute("st_size")),
    "truncate, stat": (lambda top: os.truncate(top / "file", 1), attribute("st_size")),
    "touch, stat": (lambda top: os.utime(top / "file", (1, 1)), attribute("st_mtime_ns")),
    "link, stat": (lambda top: os.link(top / "file", top / "new"), attribute("st_nlink")),
    "chmod, stat": (chmod, mode),
    "chmod, access": (chmod, lambda top: os.access(top / "file", os.W_OK, effective_ids=True)),
    "chmod directory, stat below": (lambda top: top.chmod(0o600), mode),
    "remove, list": (remove, listing),
    "remove, stat": (remove, mode),
    "rmdir, stat": (lambda top: (top / "inner").rmdir(), attribute("st_mode", "inner")),
    "rename, list": (rename, listing),
    "rename, stat": (rename, mode),
    "replace, readlink": (replace_link, lambda top: os.readlink(top / "link")),
    "setxattr, getxattr": (lambda top: os.setxattr(top / "file", "user.note", b"new"),
                           lambda top: os.getxattr(top / "file", "user.note")),
}


def stale_looks(pair, change, look, is_cached=True):
    def look_at_all():
        return [outcome(look, pair.b / name) for name in names]

    names, stale = fresh_directories(pair, TURNS), []
    if is_cached:
        until_cached(pair.mount_b, look_at_all)
    with acting_as(USER):
        for name, old in zip(names, look_at_all()):
            change(pair.a / name)
            found, wanted = outcome(look, pair.b / name), outcome(look, pair.stored / name)
            assert wanted != old
            if found != wanted:
                stale.append(f"{found}, not {wanted}")
    return stale


@pytest.mark.parametrize("case", [
    pytest.param(case, marks=[pytest.mark.also_in_guest] if case == "remove, stat" else [])
    for case in CHANGES])
def test_change_shows_on_the_other_mount_as_soon_as_it_returns(pair, cache, case):
    is_cached = (cache, case) != ("auto", "create, stat")  # Only loose caches missing names.
    stale, _ = without_timeouts(pair.server, lambda: stale_looks(pair, *CHANGES[case], is_cached))
    assert not stale, f"{len(stale)} of {TURNS} looks were old"


@contextlib.contextmanager
def write_and_close(path, data):
    with opened(path, os.O_WRONLY) as fd:
        os.write(fd, data)
    yield


@contextlib.contextmanager
def write_and_fsync(path, data):
    with opened(path, os.O_WRONLY) as fd:
        os.write(fd, data)
        os.fsync(fd)
        yield


@contextlib.contextmanager
def write_and_unlock(path, data):
    with opened(path, os.O_WRONLY) as fd:
        with holding(fd, "ofd"):
            os.write(fd, data)
        yield


@contextlib.contextmanager
def store_and_msync(path, data):
    with opened(path) as fd:
        os.ftruncate(fd, len(data))
        with mmap.mmap(fd, len(data)) as mapping:
            mapping[:] = data
            mapping.flush()
            yield


@pytest.mark.parametrize("way", ["read", "mapping"])
@pytest.mark.parametrize("write", [write_and_close, write_and_fsync, write_and_unlock,
                                   store_and_msync], ids=["close", "fsync", "unlock", "msync"])
def test_open_file_has_the_new_bytes_as_soon_as_the_writer_is_done(pair, write, way):
    def stale_reads(file):
        with (acting_as(USER), opened(file.b, os.O_RDONLY) as fd,
              mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping):
            def read():
                return mapping[:] if way == "mapping" else os.pread(fd, 1 << 16, 0)

            assert read() == read() == QUIET_DATA
            # The file is quiet for the first change only. The second and fourth keep its size.
            for data in (b"a" * 300, b"b" * 300, b"c" * 9000, b"d" * 9000):
                with write(file.a, data):
                    found = read()
                if found != (data[:len(mapping)] if way == "mapping" else data):
                    yield f"{len(found)} bytes of {found[:1]}, not {len(data)} of {data[:1]}"

    stale, _ = without_timeouts(pair.server, lambda: [
        read for _ in range(6) for read in stale_reads(quiet_file(pair))])
    assert not stale


def cached_by_b(pair, count):
    names = fresh_directories(pair, count)
    until_cached(pair.mount_b, lambda: [(listing(pair.b / name), mode(pair.b / name))
                                        for name in names])
    return names


@counts_recalls
def test_stopped_mount_delays_the_other_once_and_then_catches_up(pair):
    def change_all():
        for name in names:
            for change in (append, chmod, create, remove):
                change(pair.a / name)

    def barrier_holds():
        with counting(pair.server) as counts:
            stale = stale_looks(pair, chmod, mode)
        return counts.recalls and not stale

    names = cached_by_b(pair, TURNS)
    with counting(pair.server) as counts, paused(pair.mount_b):
        Background(as_user, change_all).result(5)
    assert counts.timeouts == 1
    wait_until(lambda: all(listing(pair.b / name) == ["inner", "link", "new"] and
                           outcome(mode, pair.b / name) == "ENOENT" for name in names),
               "B to catch up", 5)
    wait_until(barrier_holds, "changes to wait for B again", 5)


@counts_recalls
@pytest.mark.also_in_guest
def test_mounts_that_change_one_directory_do_not_wait_out_each_others_recalls(pair):
    """A rename or removal holds the directory's lock in its own kernel, and that kernel needs the
    same lock to drop a name for the other mount."""
    def changer(top, own_names):
        def change(barrier):
            barrier()
            for number, name in enumerate(own_names):
                if number % 2:
                    (top / name).unlink()
                else:
                    (top / name).rename(top / f"{name}.new")
        return change

    def attempt():
        directory, = fresh_directories(pair, 1)
        a, b, stored = (top / directory / "inner" for top in (pair.a, pair.b, pair.stored))
        names = [str(number) for number in range(8 * TURNS)]
        for name in names:
            (stored / name).touch()
        give_to_user(stored)
        for mount, top in [(pair.mount_a, a), (pair.mount_b, b)]:
            until_cached(mount, lambda: (listing(top), [(top / name).stat() for name in names]))
        in_step(*(changer(top, names[first::4]) for first, top in enumerate([a, b, a, b])))
        assert len(listing(stored)) < len(names)
        return [top / name for top in (a, b) for name in names if (top / name).exists()]

    left, recalls = without_timeouts(pair.server, attempt)
    assert not left
    assert recalls


@counts_recalls
def test_mount_that_works_alone_causes_no_recall(pair):
    assert "recalls_total" in server_gauges(pair.server)
    cases = dict(zip(fresh_directories(pair, len(CHANGES)), CHANGES.values()))
    with counting(pair.server) as counts, acting_as(USER):
        for name, (change, look) in cases.items():
            outcome(look, pair.a / name)
            change(pair.a / name)
            assert outcome(look, pair.a / name) == outcome(look, pair.stored / name)
    assert counts.recalls == 0


@counts_recalls
def test_poller_costs_a_busy_writer_only_a_few_recalls(pair):
    def attempt():
        name, = cached_by_b(pair, 1)
        a, b = pair.a / name, pair.b / name
        with acting_as(USER), meanwhile(lambda: (listing(b), mode(b), (b / "file").read_bytes())):
            for turn in range(100):
                append(a)
                (a / "file").chmod([0o600, 0o644][turn % 2])
                create(a)
                (a / "new").unlink()
        return attribute("st_size")(b), listing(b)

    seen, recalls = without_timeouts(pair.server, attempt)
    assert seen == (len("old" + "more" * 100), ["file", "inner", "link"])
    # The file and the directory are recalled at first, and again after 1, 3, 7 ... seconds.
    assert 0 < recalls <= 20, "for 400 changes"


def last_byte_as_mapped(fd, size, null):
    """sendfile goes by the same size as a mapping, and is short where that would fault."""
    return os.sendfile(null, fd, size - 1, 1)


@pytest.mark.parametrize("writer", ["b", "stored"])
def test_size_from_fstat_can_be_mapped_while_the_file_grows(pair, writer):
    def append():
        with opened(getattr(file, writer), os.O_WRONLY | os.O_APPEND) as log:
            os.write(log, b"more")

    file = file_in(pair, b"x")
    with acting_as(USER), opened(file.a, os.O_RDONLY) as fd, \
            opened("/dev/null", os.O_WRONLY) as null, meanwhile(append):
        for _ in turns_for(1):
            assert last_byte_as_mapped(fd, os.fstat(fd).st_size, null)


@pytest.mark.parametrize("resize", [os.ftruncate, lambda fd, size: os.posix_fallocate(fd, 0, size)],
                         ids=["truncate", "fallocate"])
def test_size_that_another_has_set_can_be_mapped_after_a_barrier(pair, resize):
    def attempt():
        file = file_in(pair, b"")
        with acting_as(USER), opened(file.a, os.O_RDWR) as first, \
                opened(file.b, os.O_RDWR) as other, opened("/dev/null", os.O_WRONLY) as null:
            return [resize(first, size) or last_byte_as_mapped(other, size, null)
                    for size in range(1000, 51000, 1000)]

    assert without_timeouts(pair.server, attempt)[0] == [1] * 50


@pytest.mark.no_bystanders("it has readers of its own")
@briefly_and_at_length(1)
def test_size_that_fell_and_rose_can_be_mapped_while_readers_ask_for_it(pair, seconds):
    """A reader's open has the kernel lower its size, and that crosses the rise."""
    def last_bytes():
        file = file_in(pair, b"")
        with acting_as(USER), opened(file.a, os.O_RDWR) as first, \
                opened(file.b, os.O_RDWR) as other, opened("/dev/null", os.O_WRONLY) as null, \
                meanwhile(file.b.stat, file.b.read_bytes, file.b.read_bytes):
            for turn in turns_for(seconds):
                os.ftruncate(first, 100)
                time.sleep(turn % 10 / 10000)
                os.ftruncate(first, 8192)
                yield last_byte_as_mapped(other, 8192, null)

    assert without_timeouts(pair.server, lambda: list(last_bytes()))[0].count(0) == 0


def test_permission_check_has_the_new_mode_of_an_open_file_that_has_grown(pair):
    def attempt():
        file, seen = file_in(pair, b""), []
        with acting_as(USER), opened(file.b, os.O_RDONLY) as reader:
            for mode in [0o700, 0o600] * 50:
                os.pread(reader, 1000, 0)
                with opened(file.a, os.O_WRONLY | os.O_APPEND) as log:
                    os.write(log, b"more")
                file.a.chmod(mode)
                seen.append(os.access(file.b, os.X_OK, effective_ids=True))
        return seen

    assert without_timeouts(pair.server, attempt)[0] == [True, False] * 50


# What is changed, and what another program does to it meanwhile.
USES = {"directory, listed": ("inner", lambda path, fd: os.listdir(path)),
        "directory, rewound": ("inner", lambda path, fd: os.listdir(fd)),
        "file, polled": ("file", lambda path, fd: path.stat()),
        "file, read": ("file", lambda path, fd: path.read_bytes())}


@pytest.mark.parametrize("case", USES)
def test_permission_check_has_the_new_mode_of_what_another_program_is_using(pair, case):
    """The kernel ignores attributes that cross others or an invalidation, and checks by the old."""
    def attempt():
        (top,), (name, use) = cached_by_b(pair, 1), USES[case]
        a, b, wrong = pair.a / top / name, pair.b / top / name, 0
        with acting_as(USER), opened(b.with_name("inner"), os.O_RDONLY) as fd, \
                meanwhile(lambda: use(b, fd)):
            for turn in turns_for(1):
                a.chmod([0o600, 0o700][turn % 2])
                wrong += os.access(b, os.X_OK, effective_ids=True) != turn % 2
        return wrong

    assert without_timeouts(pair.server, attempt)[0] == 0


def test_name_that_b_has_renamed_to_and_fro_is_dropped(pair):
    """Each rename can take the directory's lock before the expiry that the last has caused."""
    def attempt():
        found, names = [], cached_by_b(pair, TURNS)
        with acting_as(USER):
            for name in names:
                file, other = pair.b / name / "file", pair.b / name / "other"
                for _ in range(3):
                    file.rename(other)
                    other.rename(file)
                (pair.a / name / "file").unlink()
                (pair.a / name / "file").write_text("anew")
                found.append(file.read_text())
        return found

    assert without_timeouts(pair.server, attempt)[0] == ["anew"] * TURNS


@counts_recalls
def test_directory_that_one_reader_rewinds_is_cached_again_after_a_change(pair):
    name, = cached_by_b(pair, 1)
    with opened(pair.b / name, os.O_RDONLY) as fd:
        assert "new" not in os.listdir(fd)
        as_user(create, pair.a / name)
        assert "new" in os.listdir(fd)
        until_cached(pair.mount_b, lambda: os.listdir(fd))
        assert "new" in os.listdir(fd)


@pytest.mark.parametrize("local_change", ["replace", "remove"])
def test_change_of_a_name_shows_though_a_local_program_has_just_changed_it(pair, local_change):
    def attempt():
        name = next(names)
        for size, suffix in enumerate(["", ".local", ".new"], 1):
            (pair.a / (name + suffix)).write_bytes(bytes(size))
        assert (pair.b / name).stat().st_size == 1
        if local_change == "replace":
            (pair.stored / f"{name}.local").replace(pair.stored / name)
        else:
            (pair.stored / name).unlink()
        (pair.a / f"{name}.new").replace(pair.a / name)
        return (pair.b / name).stat().st_size

    names = map(str, itertools.count())
    for _ in range(TURNS):
        assert without_timeouts(pair.server, attempt)[0] == 3
