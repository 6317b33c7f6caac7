"""Reading and writing through a ring, and how that fits with what the kernel has cached."""

import errno
import json
import mmap
import os
import signal
from pathlib import Path

import pytest

import sharing
from harness import (IN_GUEST, USER, acting_as, assert_same, fails_with, noise, opened, plaitfs,
                     read_each, wait_until)
from harness.process import is_readable
from harness.program import Program
from harness.ring import Ring
from sharing import Background, briefly_and_at_length, meanwhile, paused, requests_for, turns_for

pair_lab, pair = sharing.pair_lab, sharing.pair
MIB = 1 << 20
RW = os.O_RDWR | os.O_CREAT


@pytest.fixture
def ring(pair):
    with Ring(pair.a) as ring:
        yield ring


@pytest.mark.also_in_guest
def test_any_length_goes_to_and_from_any_place(pair):
    os.chown(pair.stored, USER.uid, USER.gid)
    lengths = [1, 4095, 4096, 4097, 300_001, 2 * MIB + 3]
    with acting_as(USER), Ring(pair.a, size=20 * MIB) as ring:
        file = ring.attach(pair.a / "file", RW)
        # The last place lies across two of the pieces in which RDMA registers the buffer.
        for length, at in zip(lengths, [0, 1, 4095, 77, 20 * MIB - 300_001, 16 * MIB - 99_999]):
            data = ring.buffer[at:at + length] = noise(length)
            assert ring.result(ring.write(file, length, 13, at)) == length
            assert_same((pair.stored / "file").read_bytes()[13:], data)
            ring.buffer[:length + 7] = bytes(length + 7)
            assert ring.result(ring.read(file, length + 5000, 13, at=5)) == length
            assert_same(bytes(ring.buffer[:length + 7]), bytes(5) + data + bytes(2))
        assert ring.pread(file, 10, 1 << 40) == ring.pread(file, 0) == b""


@pytest.mark.also_in_guest
def test_each_file_takes_one_request(pair, ring):
    files = {f"d{n % 3}/./sub//{n}": noise(n * 300) for n in range(32)}
    for name, data in files.items():
        (pair.stored / name).parent.mkdir(parents=True, exist_ok=True)
        (pair.stored / name).write_bytes(data)
    top = ring.attach(pair.a)

    def read_all():
        tags = [ring.read_file(top, name, 65536, n * 65536) for n, name in enumerate(files)]
        results = ring.wait()
        assert [bytes(ring.buffer[n * 65536:][:results[tag]])
                for n, tag in enumerate(tags)] == list(files.values())
    sent = requests_for(pair.mount_a, read_all)
    assert sent["read_file"] == 32 and not sent.keys() & {"lookup", "open", "read", "release"}


@pytest.mark.parametrize("size", [0, 4096, MIB, 3 * MIB + 1])
def test_full_result_of_read_file_means_that_there_may_be_more(pair, ring, size):
    (pair.stored / "file").write_bytes(noise(size))
    top = ring.attach(pair.a)
    for length in {0, 100, size, size + 1, 4 * MIB}:
        assert_same(ring.contents(top, "file", length), noise(size)[:length])


@briefly_and_at_length(1)
def test_large_file_that_is_replaced_is_read_as_one_version(pair, ring, seconds):
    def publish():
        (pair.b / "new").write_bytes(os.urandom(1) * (2 * MIB + 9))
        (pair.b / "new").rename(pair.b / "file")

    publish()
    top = ring.attach(pair.a)
    with meanwhile(publish):
        for _ in turns_for(seconds):
            data = ring.contents(top, "file", 3 * MIB)
            assert_same(data, data[:1] * (2 * MIB + 9))


@pytest.mark.also_in_guest
def test_bad_call_fails_alone(pair, ring):
    (pair.stored / "sub").mkdir()
    (pair.stored / "file").write_text("text")
    (pair.stored / "link").symlink_to("file")
    (pair.stored / "there").symlink_to("sub")
    os.mkfifo(pair.stored / "fifo")
    top, file = ring.attach(pair.a), ring.attach(pair.a / "file")
    written, gone = ring.attach(pair.a / "file", os.O_WRONLY), ring.attach(pair.a / "file")
    ring.call("detach", gone)
    size = len(ring.buffer)
    paths = {"missing": errno.ENOENT, "": errno.ENOENT, "sub": errno.EISDIR, ".": errno.EISDIR,
             "file/": errno.ENOTDIR, "file/x": errno.ENOTDIR, "fifo": errno.EINVAL,
             "link": errno.ELOOP, "there/x": errno.ELOOP, "sub/../file": errno.EXDEV,
             "/file": errno.EXDEV, "x" * 256: errno.ENAMETOOLONG, "./" * 2048: errno.ENAMETOOLONG}
    wanted = {ring.read_file(top, path, 10): -error for path, error in paths.items()}
    wanted.update({
        ring.read(-1, 1): -errno.EBADF, ring.read(99, 1): -errno.EBADF,
        ring.read(1 << 30, 1): -errno.EBADF, ring.read(gone, 1): -errno.EBADF,
        ring.write(file, 1): -errno.EBADF, ring.read(written, 1): -errno.EBADF,
        ring.read(top, 1): -errno.EISDIR, ring.read_file(file, "x", 1): -errno.ENOTDIR,
        ring.read(file, 2, at=size - 1): -errno.EFAULT, ring.read(file, 1, at=-1): -errno.EFAULT,
        ring.read(file, 2 ** 64 - 1): -errno.EFAULT, ring.read(file, 1, 1 << 63): -errno.EINVAL,
        ring.read(file, 4, at=size - 4): 4, ring.read_file(top, "./" * 2045 + "file", 10): 4})
    assert ring.wait() == wanted


def test_bad_set_up_is_refused(pair, ring):
    for depth, size in [(0, 1), (4097, 1), (1, 0), (1, (1 << 30) + 1)]:
        with fails_with(errno.EINVAL):
            Ring(pair.a, depth, size)
    with fails_with(errno.ENOENT):
        Ring(pair.a / "missing")
    with fails_with(errno.EOPNOTSUPP):
        Ring(pair.stored)
    for elsewhere in (pair.stored, pair.b):
        with fails_with(errno.EXDEV):
            ring.attach(elsewhere)
    with fails_with(errno.EBADF):
        ring.attach(pair.a, os.O_PATH)
    for name in ("attach", "detach"):
        with fails_with(errno.EBADF):
            ring.call(name, 999)


def test_making_a_ring_by_a_files_name_keeps_its_locks(pair):
    with opened(pair.a / "file") as fd:
        sharing.lock(fd, "posix")
        with Ring(pair.a / "file") as ring:
            ring.call("detach", ring.call("attach", fd))
        assert not sharing.can_lock(pair.b / "file", "posix")


def test_full_ring_refuses_a_call_until_a_result_is_taken(pair):
    with Ring(pair.a, depth=3, size=1) as ring:
        file = ring.attach(pair.a / "file", RW)
        for _ in range(10):
            tags = [ring.read(file, 1) for _ in range(3)]
            with fails_with(errno.EAGAIN):
                ring.read(file, 1)
            assert sorted(ring.wait()) == tags
        assert ring.wait(1, timeout=3600) == {}


def test_detaching_lets_queued_calls_run_and_frees_the_file(pair, ring):
    for name in "ab":
        (pair.stored / name).write_text(name)
    for turn in range(5000):
        file = ring.attach(pair.a / "ab"[turn % 2])
        tag = ring.read(file, 1)
        ring.call("detach", file)
        assert ring.result(tag) == 1 and ring.buffer[0] == b"ab"[turn % 2]
    wait_until(lambda: not pair.mount_a.status()["open_files"], "the files to close")


def test_appending_descriptor_appends(pair, ring):
    (pair.stored / "log").write_text("first ")
    assert ring.pwrite(ring.attach(pair.a / "log", os.O_WRONLY | os.O_APPEND), b"second") == 6
    assert (pair.a / "log").read_text() == "first second"


def test_wait_ends_by_timeout_or_signal_and_the_descriptor_shows_results(pair, ring):
    def shows_results(timeout=0):
        return is_readable(ring.call("fd"), timeout)

    file = ring.attach(pair.a / "file", RW)
    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    with paused(pair.server):
        tag = ring.read(file, 1)
        assert ring.wait(1, timeout=0.05) == {} and not shows_results()
        waiter = Background(ring.wait)
        wait_until(lambda: waiter.done()
                   or signal.pthread_kill(waiter.thread.ident, signal.SIGUSR1))
        with fails_with(errno.EINTR):
            waiter.result()
    signal.signal(signal.SIGUSR1, previous)
    assert shows_results(10) and shows_results()
    assert ring.wait(0) == {tag: 0} and not shows_results()
    for _ in range(2000):
        tags = {ring.read(file, 1) for _ in range(3)}
        while tags := tags - ring.wait(0).keys():
            assert shows_results(10)


def test_child_can_only_free_its_parents_ring(pair, ring):
    def child(pause):
        with fails_with(errno.ECHILD):
            ring.read(file, 1)
        ring.__exit__()

    file = ring.attach(pair.a / "file", RW)
    tag = ring.write(file, 1)
    with Program(child) as program:
        program.wait()
    assert ring.result(tag) == 1


def test_freeing_a_ring_finishes_its_writes(pair):
    with Ring(pair.a) as ring:
        ring.buffer[:] = noise(4 * MIB)
        ring.write(ring.attach(pair.a / "file", RW), 4 * MIB)
    assert_same((pair.stored / "file").read_bytes(), noise(4 * MIB))


@pytest.mark.also_in_guest
def test_finished_write_leaves_no_old_page_or_size(pair, ring):
    model = bytearray(noise(20_000))
    (pair.stored / "file").write_bytes(model)
    with (opened(pair.a / "file", os.O_RDONLY) as fd,
          mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped):
        file = ring.attach(pair.a / "file", os.O_WRONLY)
        for turn in range(10 if IN_GUEST else 300):
            offset = len(model) if turn % 2 else turn * 61
            model[offset:offset + 700] = noise(700, turn)
            ring.pwrite(file, noise(700, turn), offset)
            assert os.lseek(fd, 0, os.SEEK_END) == (pair.a / "file").stat().st_size == len(model)
            assert os.fstat(fd).st_mtime_ns == (pair.stored / "file").stat().st_mtime_ns
            assert_same(mapped[:], model[:20_000])
            assert_same(os.pread(fd, MIB, 0), model)


def test_finished_write_shows_its_time_though_the_open_needed_a_second_try(pair, ring):
    """The notice of a new file crosses many of these opens."""
    for name in map(str, range(300)):
        (pair.stored / name).write_bytes(noise(20_000))
        with opened(pair.a / name, os.O_RDONLY) as fd:
            file = ring.attach(pair.a / name, os.O_WRONLY)
            os.fstat(fd)
            ring.pwrite(file, b"new")
            assert os.fstat(fd).st_mtime_ns == (pair.stored / name).stat().st_mtime_ns
            ring.call("detach", file)


def test_calls_come_after_the_mounts_pending_writes(pair, ring):
    top, file = ring.attach(pair.a), ring.attach(pair.a / "file", RW)
    with opened(pair.a / "file", os.O_WRONLY) as fd:
        for turn in range(300):
            for part in range(3):  # A stream of small writes waits in the client.
                os.pwrite(fd, b"%04d" % turn, 4 * part)
            if turn % 3 == 0:
                assert ring.pread(file, 100) == b"%04d" % turn * 3
            elif turn % 3 == 1:
                assert ring.contents(top, "file") == b"%04d" % turn * 3
            else:
                ring.pwrite(file, b"ring", 8)
                assert os.fstat(fd) and (pair.stored / "file").read_bytes()[8:] == b"ring"


def test_stores_to_a_mapping_are_read_and_do_not_undo_a_write(pair, ring):
    (pair.stored / "file").write_bytes(bytes(4096))
    with opened(pair.a / "file") as fd, mmap.mmap(fd, 0) as mapped:
        file = ring.call("attach", fd)
        mapped[:3] = b"one"
        assert ring.pread(file, 3) == b"one"
        mapped[3:6] = b"two"
        ring.pwrite(file, b"three", 6)
        assert mapped[:11] == b"onetwothree"
    assert (pair.stored / "file").read_bytes()[:11] == b"onetwothree"


def test_file_never_grows_over_writes_that_are_on_their_way(pair, ring):
    def follow():
        with opened(pair.stored / "file", os.O_RDONLY) as fd:
            size = os.fstat(fd).st_size
            assert b"\0" not in os.pread(fd, min(size, 4 * MIB), max(size - 4 * MIB, 0))

    file, end = ring.attach(pair.a / "file", RW), 0
    ring.buffer[:] = b"x" * len(ring.buffer)
    with meanwhile(follow):
        for _ in range(10):
            for length in [2 * MIB + 1, 100, 65536, 7] * 2:
                ring.write(file, length, end)
                end += length
            assert min(ring.wait().values()) == 7
    assert (pair.a / "file").stat().st_size == end


def test_full_disk_gives_a_short_write_and_then_its_error(lab):
    mount = lab.mount(lab.server(directory=lab.tmpfs(size="1m")))
    with Ring(mount) as ring:
        file = ring.attach(mount / "file", RW)
        assert ring.pwrite(file, noise(3 * MIB)) == MIB
        with fails_with(errno.ENOSPC):
            ring.pwrite(file, b"more", MIB)


def test_traffic_shows_in_status_top_and_metrics(mount):
    with Ring(mount) as ring:
        file = ring.attach(mount / "file", RW)
        ring.pwrite(file, bytes(5000))
        ring.pread(file, 3000)
        ring.result(ring.read(99, 1))
        status = mount.status()
        assert [status[field] for field in ("rings", "ring_calls", "ring_errors", "ring_read_bytes",
                                            "ring_written_bytes")] == [1, 3, 1, 3000, 5000]
        assert sum(caller["bytes"] for caller in status["callers"]) == 8000
        assert "rings: 1 open, 3 calls, read 2.93 KiB" in plaitfs("status", mount).stdout
        assert "; rings: 1 open" in plaitfs("top", mount, "-n1", "-i10ms").stdout
        assert any(line.startswith("plaitfs_ring_written_bytes_total{") and line.endswith(" 5000")
                   for line in plaitfs("metrics", mount).stdout.splitlines())
        top = Background(plaitfs, "top", mount, "-n1", "-i200ms", "--json")
        while not top.done():
            ring.pread(file, 1000)
        assert json.loads(top.result().stdout)["ring_read_bytes_per_s"] > 0


def test_idle_ring_leaves_the_mount_asleep(lab, server):
    def lane_is_asleep():
        names = read_each(f"/proc/{mount.pid}/task", lambda task: (task / "comm").read_text())
        lane = next(tid for tid, name in names.items() if name == "lane-0\n")
        return ") S " in Path(f"/proc/{lane}/stat").read_text()

    mount = lab.mount(server, lanes=1)
    with Ring(mount) as ring:
        file = ring.attach(mount / "file", RW)
        for _ in range(3):
            wait_until(lane_is_asleep)
            assert ring.pwrite(file, b"awake") == 5
