"""Writes that are answered before the server has them: their bound, their order, their errors."""

import contextlib
import errno
import mmap
import os
import time

import pytest

import sharing
from harness import assert_same, bystanders, fails_with, kernel, noise, opened, run, wait_until
from sharing import Background, briefly_and_at_length, meanwhile, paused, start_waiting, turns_for

pair, pair_lab = sharing.pair, sharing.pair_lab

MIB = 1 << 20


@contextlib.contextmanager
def writes_pending(pair, *writes):
    """Gives a descriptor of a/file whose (data, offset) writes the stopped server has not seen.
    A write to pages that another thread has just read would wait for the server."""
    with bystanders.resting(), opened(pair.a / "file") as fd:
        os.write(fd, b"-")
        os.fsync(fd)
        with paused(pair.server):
            Background(lambda: [os.pwrite(fd, *write) for write in writes]).result(5)
            assert (pair.stored / "file").read_bytes() == b"-"
            yield fd


def test_write_is_answered_early_and_sent_without_a_close(pair):
    with writes_pending(pair, (b"text", 0)):
        pair.server.resume()
        wait_until(lambda: (pair.stored / "file").read_text() == "text", "the write", 1)


def test_pending_writes_that_overlap_keep_their_order(pair):
    writes = [(bytes([n]) * (200_000 if n % 2 else 3000), n * 10) for n in range(20)]
    wanted = bytearray(200_190)
    for data, offset in writes:
        wanted[offset:offset + len(data)] = data
    with writes_pending(pair, *writes):
        pass
    assert_same((pair.stored / "file").read_bytes(), wanted)


@pytest.mark.also_in_guest
@pytest.mark.no_bystanders("their calls send what is waiting")
@pytest.mark.parametrize("size", [100, 4096])
@pytest.mark.parametrize("step", [1, 37], ids=["in sequence", "scattered"])
def test_stream_of_small_writes_shares_requests(lab, server, size, step):
    mount, data = lab.mount(server, lanes=1), noise(100 * size)
    (server.directory / "file").write_bytes(bytes(len(data) * (step > 1)))
    with opened(mount / "file", os.O_WRONLY) as fd:
        for at in (number * step % 100 * size for number in range(100)):
            os.pwrite(fd, data[at:at + size], at)
    assert_same((server.directory / "file").read_bytes(), data)
    assert mount.ops()["write_batch"] and mount.ops()["write"] + mount.ops()["write_batch"] < 100
    assert sum(path["written_bytes"] for path in mount.paths()) == len(data)


@pytest.mark.no_bystanders("they would wait for the server")
def test_writes_in_sequence_outlast_a_restart_with_one_slot(lab):
    server = lab.server(queue_depth=1)
    mount, data = lab.mount(server, lanes=4), noise(100 * 8192)
    (lab.path / "data").write_bytes(data)
    os.mkfifo(lab.path / "go")
    writer = lab.spawn(f"exec >{mount}/file; echo open >&2; read <{lab.path}/go; "
                       f"exec dd if={lab.path}/data bs=8k status=none")
    writer.wait_for_log("open")
    server.pause()
    (lab.path / "go").write_text("\n")
    wait_until(lambda: mount.status()["pending_write_bytes"] == len(data), "writes to be held")
    server.restart(kill=True)
    assert writer.wait() == 0
    assert_same((server.directory / "file").read_bytes(), data)


def test_truncate_comes_after_pending_writes(pair):
    with writes_pending(pair, (noise(500_000), 0)) as fd:
        call = start_waiting(pair.mount_a, os.ftruncate, fd, 10)
        pair.server.resume()
        call.result()
    assert (pair.stored / "file").read_bytes() == noise(500_000)[:10]


def test_rename_comes_after_pending_writes(pair):
    with writes_pending(pair, *[(noise(200_000, n), n) for n in range(10)]):
        call = start_waiting(pair.mount_a, os.rename, pair.a / "file", pair.a / "published")
        pair.server.resume()
        call.result()
        assert_same((pair.stored / "published").read_bytes()[9:], noise(200_000, 9))


def test_lookups_and_listings_never_shrink_a_file_that_is_being_written(lab, server, lanes):
    mounts = [lab.mount(server), lab.mount(server, cache="none")]

    def write(path):
        with opened(path) as fd:
            for number in range(600):
                os.write(fd, noise(5000))
                assert os.pread(fd, 1, number * 5000 + 4999) == noise(5000)[-1:]
                if number % 50 == 0:
                    assert os.fstat(fd).st_size == (number + 1) * 5000

    for mount in mounts:
        writer = Background(write, mount / mount.path.name)
        while not writer.done():
            (server.directory / "other").touch()  # Keeps the listing out of the cache.
            (server.directory / "other").unlink()
            os.listdir(mount)
            (mount / mount.path.name).exists()
        writer.result()


@pytest.mark.also_in_guest
@briefly_and_at_length(1)
def test_writer_reads_back_its_overwrites_while_others_open_and_read(pair, seconds):
    path = pair.a / "file"
    path.write_bytes(bytes(20_000))
    with meanwhile(path.read_bytes, path.read_bytes), opened(path) as fd:
        for turn in turns_for(seconds):
            data, offset = noise([8, 4096, 5000][turn % 3], turn), turn % 7 * 2048
            os.pwrite(fd, data, offset)
            assert_same(os.pread(fd, len(data), offset), data, f"write {turn}")


def test_writer_waits_once_the_bound_is_reached(lab, server, mount):
    os.mkfifo(lab.path / "go")
    writer = lab.spawn(f"exec >{mount}/file; echo open >&2; read <{lab.path}/go; "
                       "exec dd if=/dev/zero bs=64k count=1024 status=none")
    writer.wait_for_log("open")
    with paused(server):
        (lab.path / "go").write_text("\n")
        wait_until(lambda: mount.status()["pending_write_bytes"] >= MIB, "writes to be held")
        assert not writer.ends_within(0.3)
        assert mount.status()["pending_write_bytes"] <= mount.status()["lanes"] * 8 * MIB
    assert writer.wait() == 0
    assert (server.directory / "file").stat().st_size == 64 * MIB


@pytest.fixture
def full(lab):
    """A mount whose disk has no room left, until `filler` is removed."""
    server = lab.server(directory=lab.tmpfs(size="1m"))
    (server.directory / "filler").write_bytes(bytes(MIB))
    return lab.mount(server)


@pytest.fixture
def roomy(lab):
    """A mount whose disk has so much room that writes are answered early, until fill()."""
    server = lab.server(directory=lab.tmpfs(size="1g"))
    (server.directory / "filler").write_bytes(bytes(MIB))
    return lab.mount(server)


def fill(mount):
    kernel.mount("tmpfs", mount.server.directory, None, "size=1m", kernel.MS_REMOUNT)


@pytest.mark.also_in_guest
def test_disk_that_fills_during_a_stream_of_small_writes_keeps_a_true_beginning(roomy):
    (roomy.server.directory / "filler").write_bytes(bytes(MIB - 20 * 4096))
    data = noise(100 * 3000)
    with fails_with(errno.ENOSPC), opened(roomy / "file", os.O_WRONLY | os.O_CREAT) as fd:
        fill(roomy)
        for at in range(0, len(data), 3000):
            os.write(fd, data[at:at + 3000])
    assert_same((roomy.server.directory / "file").read_bytes(), data[:20 * 4096])


def test_full_disk_is_reported_by_close(roomy):
    fd = os.open(roomy / "file", os.O_WRONLY | os.O_CREAT)
    fill(roomy)
    assert os.write(fd, b"text") == 4
    with fails_with(errno.ENOSPC):
        os.close(fd)
    assert (roomy / "file").read_bytes() == b""


def test_first_error_sticks_to_its_descriptor_though_room_returns(roomy):
    fd = os.open(roomy / "file", os.O_WRONLY | os.O_CREAT)
    fill(roomy)
    os.write(fd, b"text")
    with fails_with(errno.ENOSPC):
        os.fsync(fd)
    os.truncate(roomy / "filler", 0)  # Removed, it keeps its room while anyone has it open.
    for call in (lambda fd: os.write(fd, b"more"), os.fsync, os.close):
        with fails_with(errno.ENOSPC):
            call(fd)
    (roomy / "file").write_text("anew")
    assert (roomy.server.directory / "file").read_text() == "anew"


def test_copy_that_fills_the_disk_fails(lab, full):
    os.truncate(full / "filler", MIB // 2)
    (lab.path / "source").write_bytes(noise(MIB // 2 + 1))
    copy = run(["cp", lab.path / "source", full / "copy"], check=False)
    assert copy.returncode and "No space left" in copy.stderr


def test_mapped_write_that_only_partly_fits_is_reported(full):
    os.truncate(full / "filler", MIB - 8192)
    with opened(full / "file") as fd:
        os.ftruncate(fd, 16384)
        with mmap.mmap(fd, 0) as mapped:
            mapped[:] = noise(16384)
            with fails_with(errno.ENOSPC):
                mapped.flush()
        with contextlib.suppress(OSError):
            os.fsync(fd)


@pytest.mark.parametrize("how", ["O_SYNC", "O_DSYNC", "O_DIRECT", "O_APPEND", "-o sync"])
def test_waiting_write_reports_a_full_disk_itself(lab, full, how):
    mount = lab.mount(full.server, options="sync") if how == "-o sync" else full
    fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT | getattr(os, how, 0))
    with fails_with(errno.ENOSPC):
        os.write(fd, bytes(4096))
    os.close(fd)


def test_small_write_is_not_batched_behind_one_that_waits_for_it(mount):
    """The second write comes in two parts, and the first of those waits for the earlier write.
    The server gives up waiting after 2 s."""
    for turn in range(400):
        with opened(mount / f"file{turn}") as fd:
            start = time.monotonic()
            os.pwrite(fd, b"a" * 94, 1390)
            gap_ends = time.monotonic() + turn % 100 * 2e-6
            while time.monotonic() < gap_ends:
                pass
            os.pwrite(fd, b"b" * 6226, 449)
            assert os.fstat(fd).st_size == 6675
        assert time.monotonic() - start < 1.9
