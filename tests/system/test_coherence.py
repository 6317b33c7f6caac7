"""What one mount is promised of another's work, with warm caches and no pause between the steps.

A notice usually wins its race with the next step, and would hide a broken promise. So most tests
also hold it back, with before_the_notice().
"""

import errno
import mmap
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import sharing
from harness import USER, assert_same, fails_with, noise, opened, run, wait_until
from sharing import Background, before_the_notice, on_each, paused, start_waiting, warm

pair, pair_lab = sharing.pair, sharing.pair_lab


def overwrite(path, data):
    """Leaves no trace in the size or the modification time."""
    before = path.stat()
    with opened(path) as fd:
        os.write(fd, data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("writer", ["a", "stored"])
@pytest.mark.parametrize("size", [10, 200_000])
def test_open_reads_what_was_closed_though_size_and_mtime_are_the_same(pair, writer, size):
    source, seen = getattr(pair, writer) / "file", pair.b / "file"
    source.write_bytes(bytes(size))
    for turn in range(100):
        overwrite(source, noise(size, turn))
        assert_same(seen.read_bytes(), noise(size, turn), f"version {turn}")
    warm(seen)
    assert_same(before_the_notice(pair.mount_b, lambda: overwrite(source, noise(size, -1)),
                                  seen.read_bytes), noise(size, -1))


def test_open_reads_what_was_closed_while_the_file_is_also_held_open(pair):
    (pair.a / "file").write_text("old")
    with opened(pair.b / "file") as held:
        assert os.pread(held, 9, 0) == b"old"
        assert before_the_notice(pair.mount_b, lambda: overwrite(pair.a / "file", b"new"),
                                 (pair.b / "file").read_text) == "new"


def test_open_reads_what_a_closed_mapping_wrote(pair):
    (pair.a / "file").write_text("old")
    warm(pair.b / "file")
    for text in (b"one", b"two"):
        with opened(pair.a / "file") as fd, mmap.mmap(fd, 0) as mapped:
            mapped[:] = text
        assert (pair.b / "file").read_bytes() == text


def by_sendfile(fd):
    with open(os.memfd_create("copy"), "rb") as copy:
        os.sendfile(copy.fileno(), fd, 0, 1 << 20)
        return os.pread(copy.fileno(), 1 << 20, 0)


def by_mapping(fd):
    with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped:
        return mapped[:]


@pytest.mark.parametrize("read", [by_sendfile, by_mapping])
def test_open_finds_the_size_that_was_closed(pair, read):
    def contents(top):
        with opened(top / "file", os.O_RDONLY) as fd:
            return read(fd)

    for turn in range(200):
        writer, reader = (pair.a, pair.b) if turn % 2 else (pair.b, pair.a)
        data = noise([9000, 5, 70_000, 300, 4096][turn % 5])
        (writer / "file").write_bytes(data)
        assert_same(contents(reader), data, f"version {turn}")
    for data in (noise(50_000), noise(7)):
        assert_same(before_the_notice(pair.mount_b, lambda: (pair.a / "file").write_bytes(data),
                                      lambda: contents(pair.b)), data)


def test_reopening_through_proc_works_after_the_file_grew_and_moved(pair):
    def change():
        (pair.a / "file").write_text("much longer")
        (pair.a / "file").rename(pair.a / "moved")

    (pair.a / "file").write_text("short")
    with opened(pair.b / "file") as fd:
        again = Path(f"/proc/self/fd/{fd}")
        assert before_the_notice(pair.mount_b, change, again.read_text) == "much longer"


@pytest.mark.parametrize("copy", [
    "cp --remove-destination",
    pytest.param("install", marks=pytest.mark.no_bystanders(
        "they would cache the mode that it has at first, and the new one takes a notice"))])
def test_program_runs_as_it_was_last_built(pair, copy):
    for name, status in [("true", 0), ("false", 1)] * 3:
        run([*copy.split(), f"/bin/{name}", pair.a / "program"])
        assert run([pair.b / "program"], check=False).returncode == status


@pytest.mark.parametrize("server_user", [None, USER], ids=["root", "unprivileged"])
def test_file_replaced_by_rename_always_opens_whole(lab, server_user):
    server = lab.server(user=server_user)
    a, b = lab.mount(server), lab.mount(server)

    def publish(version):
        (a / "new").write_bytes(b"%6d" % version * (1 + version % 7 * 400))
        (a / "new").rename(a / "file")

    def read_until_the_end(number, path):
        versions = [0]
        while not writer.done():
            data = path.read_bytes()
            version = int(data[:6])
            assert data == data[:6] * (1 + version % 7 * 400)
            assert version >= versions[-1]
            versions.append(version)
        return set(versions)

    publish(0)
    writer = Background(lambda: [publish(version) for version in range(1, 200)])
    seen = on_each([b / "file"] * 3, read_until_the_end)
    writer.result()
    assert all(len(versions) > 2 for versions in seen)


def test_open_after_a_rename_over_the_file_reads_the_new_one(pair):
    (pair.stored / "file").write_text("old")
    (pair.stored / "next").write_text("new")
    warm(pair.b / "file")
    assert before_the_notice(pair.mount_b, lambda: (pair.a / "next").rename(pair.a / "file"),
                             (pair.b / "file").read_text) == "new"


@pytest.mark.parametrize("flag", [os.O_TRUNC, os.O_APPEND], ids=["truncating", "appending"])
def test_writing_to_a_rotated_log_leaves_the_old_one_alone(pair, flag):
    def write():
        with opened(pair.b / "log", os.O_WRONLY | os.O_CREAT | flag) as fd:
            os.write(fd, b"new")

    (pair.stored / "log").write_text("precious")
    warm(pair.b / "log")
    before_the_notice(pair.mount_b, lambda: (pair.a / "log").rename(pair.a / "log.1"), write)
    assert (pair.stored / "log.1").read_text() == "precious"
    assert (pair.stored / "log").read_text() == "new"


def test_rotated_log_opens_in_a_directory_whose_own_notice_comes_late(pair):
    for turn in range(60):
        (pair.stored / str(turn)).mkdir()
        test_writing_to_a_rotated_log_leaves_the_old_one_alone(
            SimpleNamespace(**vars(pair) | {top: getattr(pair, top) / str(turn)
                                            for top in ("a", "b", "stored")}), os.O_APPEND)


def swap_directory(top):
    (top / "current").rename(top / "old")
    (top / "new").rename(top / "current")


def remake_directory(top):
    for name in ("sub/file", "sub", "."):
        (os.unlink if name == "sub/file" else os.rmdir)(top / "current" / name)
    (top / "new").rename(top / "current")


def swap_symlink(top):
    (top / "link").symlink_to("new")
    (top / "link").rename(top / "current")


@pytest.fixture(params=[swap_directory, remake_directory, swap_symlink])
def after_swap(request, pair):
    """Calls look(path) on B, just after A made `current` lead to another tree."""
    for version in ("old", "new"):
        (pair.stored / version / "sub").mkdir(parents=True)
        (pair.stored / version / "sub/file").write_text(version)
    (pair.stored / "new/sub/added").write_text("added")
    if request.param is swap_symlink:
        (pair.stored / "current").symlink_to("old")
    else:
        (pair.stored / "old").rename(pair.stored / "current")
    warm(pair.b / "current/sub/file")
    return lambda look, name: before_the_notice(pair.mount_b, lambda: request.param(pair.a),
                                                lambda: look(pair.b / "current/sub" / name))


def test_open_follows_a_swap_higher_in_its_path(after_swap):
    assert after_swap(Path.read_text, "file") == "new"


@pytest.mark.parametrize("after_swap", [remake_directory], indirect=True)
def test_new_name_is_found_after_a_directory_higher_in_its_path_is_made_anew(after_swap):
    assert after_swap(Path.read_text, "added") == "added"


def test_file_is_created_in_the_new_tree_after_a_swap_higher_in_its_path(pair, after_swap):
    after_swap(lambda path: path.write_text("made"), "made")
    assert (pair.stored / "current/sub/made").exists()


def test_creation_is_checked_though_its_thread_was_lately_refused_an_open(pair, after_swap):
    (pair.stored / "gone").write_text("gone")
    warm(pair.b / "gone")
    with ThreadPoolExecutor(1) as thread:
        refusal = before_the_notice(pair.mount_b, (pair.a / "gone").unlink,
                                    lambda: thread.submit((pair.b / "gone").read_text).exception())
        assert isinstance(refusal, FileNotFoundError)
        after_swap(lambda path: thread.submit(path.write_text, "made").result(), "made")
    assert (pair.stored / "current/sub/made").exists()


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, os.mkfifo,
                                  lambda path: path.symlink_to("target"),
                                  lambda path: path.hardlink_to(path.with_name("file"))],
                         ids=["create", "mkdir", "mknod", "symlink", "link"])
def test_names_can_be_made_while_directories_vanish_elsewhere(pair, make):
    (pair.stored / "file").touch()
    for name in map(str, range(20)):
        (pair.a / "gone").mkdir()
        assert "gone" in os.listdir(pair.b) or (pair.b / "gone").exists()
        (pair.a / "gone").rmdir()
        make(pair.b / name)
        assert os.path.lexists(pair.stored / name)


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir])
def test_new_name_is_found_though_it_was_just_missing(pair, make):
    for name in map(str, range(50)):
        assert name not in os.listdir(pair.b) and not (pair.b / name).exists()
        make(pair.a / name)
        assert (pair.b / name).exists()
    assert not (pair.b / "last").exists()
    assert before_the_notice(pair.mount_b, lambda: make(pair.a / "last"), (pair.b / "last").exists)


def test_removed_file_cannot_be_opened(pair):
    (pair.stored / "file").write_text("text")
    warm(pair.b / "file")
    with fails_with(errno.ENOENT):
        before_the_notice(pair.mount_b, (pair.a / "file").unlink, (pair.b / "file").read_text)


@pytest.mark.parametrize("make, remove", [(lambda path: path.touch(exist_ok=False), os.unlink),
                                          (os.mkdir, os.rmdir)], ids=["file", "directory"])
def test_exclusive_creation_is_decided_by_the_server(pair, make, remove):
    make(pair.b / "lock")
    with fails_with(errno.EEXIST):
        make(pair.a / "lock")
    before_the_notice(pair.mount_b, lambda: remove(pair.a / "lock"), lambda: make(pair.b / "lock"))
    assert (pair.stored / "lock").exists()


def test_file_removed_elsewhere_stays_usable_while_open(pair):
    (pair.a / "file").write_bytes(noise(100_000))
    with opened(pair.b / "file") as fd:
        (pair.a / "file").unlink()
        assert_same(os.pread(fd, 200_000, 0), noise(100_000))
        os.pwrite(fd, b"still here", 0)
        os.ftruncate(fd, 5)
        os.fchmod(fd, 0o600)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 100, 0) == b"still"
        found = os.fstat(fd)
        assert (found.st_nlink, found.st_size, stat.S_IMODE(found.st_mode)) == (0, 5, 0o600)
        assert os.listdir(pair.stored) == []


def append_from_both(pair, access, count):
    def lines(number):
        return [b"%d %5d %s\n" % (number, n, b"x" * (n % 150)) for n in range(count)]

    def append(number, top):
        with opened(top / "log", access | os.O_CREAT | os.O_APPEND) as fd:
            for line in lines(number):
                os.write(fd, line)

    on_each([pair.a, pair.b], append)
    for top in (pair.stored, pair.a, pair.b):
        found = (top / "log").read_bytes().splitlines(keepends=True)
        assert sorted(found, key=lambda line: line[:1]) == lines(0) + lines(1)


def test_appends_from_both_give_whole_lines(pair):
    append_from_both(pair, os.O_WRONLY, 10_000)


@pytest.mark.skipif(tuple(map(int, os.uname().release.split(".")[:2])) < (6, 6),
                    reason="before Linux 6.6, the kernel splits such appends at page boundaries")
def test_appends_through_readable_descriptors_give_whole_lines(pair):
    append_from_both(pair, os.O_RDWR, 1000)


def is_blocked(call):
    return "(disk sleep)" in Path(f"/proc/self/task/{call.thread.native_id}/status").read_text()


def test_append_unlink_and_a_notice_do_not_deadlock(lab, server):
    """The append holds the file, the unlink holds the directory, and the notice needs that."""
    for name in ("log", "other"):
        (server.directory / name).touch()
    # Only now, or a notice of those could leave the unlink waiting for a lookup instead.
    mount = lab.mount(server)
    for name in ("log", "other"):
        warm(mount / name)
    with opened(mount / "log", os.O_WRONLY | os.O_APPEND) as fd, opened(mount / "log"):
        os.stat(mount / "log")
        with paused(mount):
            (server.directory / "other").unlink()
            append = start_waiting(mount, os.write, fd, b"line")
            unlink = Background((mount / "log").unlink)
            wait_until(lambda: is_blocked(unlink), "the unlink to wait")
        assert append.result(5) == 4
        unlink.result(5)


def test_writers_to_different_bytes_of_the_same_pages_lose_nothing(pair):
    size, chunk = 3 * 4096, 7
    wanted = noise(size)

    def write(number, top):
        with opened(top / "file") as fd:
            for offset in range(number * chunk, size, 2 * chunk):
                os.pread(fd, 1, offset)  # Keeps the page in the cache, with the other's old bytes.
                os.pwrite(fd, wanted[offset:offset + chunk], offset)

    on_each([pair.a, pair.b], write)
    for top in (pair.stored, pair.a, pair.b):
        assert_same((top / "file").read_bytes(), wanted)
