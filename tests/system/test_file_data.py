"""Reading and writing files."""

import errno
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_same, fails_with, noise, opened
from harness.kernel import KEEP_SIZE, PUNCH_HOLE, fallocate

pytestmark = pytest.mark.also_in_guest

KIB, MIB = 1 << 10, 1 << 20
# On either side of a page, of a payload that fits in a message, and of the largest request.
SIZES = [0, 1, 4095, 4096, 4097, 8191, 8193, 16 * KIB + 1, 128 * KIB + 1, MIB + 1]


def test_written_data_is_on_the_server_after_close(tree):
    for size in SIZES:
        (tree.mounted / str(size)).write_bytes(noise(size))
        assert_same((tree.stored / str(size)).read_bytes(), noise(size))


def test_stored_data_reads_back(tree):
    for size in SIZES:
        (tree.stored / str(size)).write_bytes(noise(size))
        assert_same((tree.mounted / str(size)).read_bytes(), noise(size))


def test_read_stops_at_the_end_of_the_file(tree):
    (tree.stored / "file").write_bytes(b"0123456789")
    with opened(tree.mounted / "file", os.O_RDONLY) as fd:
        assert os.pread(fd, 100, 7) == b"789"
        assert os.pread(fd, 100, 10) == b""
        assert os.pread(fd, 100, MIB) == b""


def test_overlapping_writes_land_in_order(tree):
    with opened(tree.mounted / "file") as fd:
        for number in range(32):
            os.pwrite(fd, bytes([number]) * (64 * KIB if number % 2 == 0 else 100), 0)
    assert_same((tree.stored / "file").read_bytes(), b"\x1f" * 100 + b"\x1e" * (64 * KIB - 100))


def test_writer_sees_its_own_size_and_data_before_close(tree):
    with opened(tree.mounted / "file") as fd:
        for count in range(1, 20):
            os.write(fd, b"abc")
            assert os.stat(tree.mounted / "file").st_size == 3 * count
        assert os.pread(fd, 100, 0) == b"abc" * 19


def test_offsets_past_32_bits_are_kept(tree):
    offset = (5 << 32) + 12345
    with opened(tree.mounted / "file") as fd:
        os.pwrite(fd, b"far", offset)
    with opened(tree.stored / "file") as fd:
        assert os.fstat(fd).st_size == offset + 3
        assert os.pread(fd, 5, offset - 2) == b"\0\0far"
        os.pwrite(fd, b"near", offset - (1 << 32))
    with opened(tree.mounted / "file") as fd:
        assert os.pread(fd, 4, offset - (1 << 32)) == b"near"


def test_exclusive_create_fails_on_an_existing_file(tree):
    (tree.stored / "file").write_text("kept")
    with fails_with(errno.EEXIST):
        os.open(tree.mounted / "file", os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_TRUNC)
    assert (tree.stored / "file").read_text() == "kept"


def test_open_truncates_only_when_asked(tree):
    (tree.stored / "file").write_text("text")
    with opened(tree.mounted / "file"):
        assert (tree.stored / "file").read_text() == "text"
    with opened(tree.mounted / "file", os.O_WRONLY | os.O_TRUNC) as fd:
        assert (tree.stored / "file").read_text() == ""
        assert os.fstat(fd).st_size == 0


def test_truncate_cuts_and_extends_with_zeros(tree):
    with opened(tree.mounted / "file") as fd:
        os.write(fd, b"0123456789")
        os.ftruncate(fd, 4)
        os.truncate(tree.mounted / "file", 6)
        assert os.pread(fd, 100, 0) == b"0123\0\0"
    assert (tree.stored / "file").read_bytes() == b"0123\0\0"


@pytest.mark.parametrize("sync", [os.fsync, os.fdatasync], ids=["fsync", "fdatasync"])
def test_synced_data_is_on_the_server_before_close(tree, sync):
    with opened(tree.mounted / "file") as fd:
        os.write(fd, noise(300 * KIB))
        sync(fd)
        assert_same((tree.stored / "file").read_bytes(), noise(300 * KIB))


def test_fsync_of_a_directory_reaches_the_server(tree):
    def syncs():
        return sum(count for name, count in tree.mount.ops().items() if "sync" in name)
    before = syncs()
    with opened(tree.mounted, os.O_RDONLY | os.O_DIRECTORY) as fd:
        os.fsync(fd)
    assert syncs() == before + 1


def test_synchronous_write_is_on_the_server_when_it_returns(tree):
    with opened(tree.mounted / "file", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as fd:
        os.write(fd, b"now")
        assert (tree.stored / "file").read_bytes() == b"now"


def test_append_goes_after_what_the_server_has(tree):
    with opened(tree.mounted / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"one\n")
        with open(tree.stored / "log", "ab") as local:
            local.write(b"two\n")
        os.write(fd, b"three\n")
    assert (tree.stored / "log").read_bytes() == b"one\ntwo\nthree\n"
    assert (tree.mounted / "log").read_bytes() == b"one\ntwo\nthree\n"


def test_direct_io_bypasses_the_client_cache(tree):
    with opened(tree.mounted / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
        for size in (4 * KIB, 2 * MIB):
            buffer = mmap.mmap(-1, size)
            buffer[:] = noise(size, 1)
            assert os.pwrite(fd, buffer, 0) == size
            assert_same((tree.stored / "file").read_bytes(), noise(size, 1))
            with opened(tree.stored / "file") as local:
                os.pwrite(local, noise(size, 2), 0)
            assert os.preadv(fd, [buffer], 0) == size
            assert_same(buffer[:], noise(size, 2))


def test_mapped_writes_reach_the_server(tree):
    data = bytearray(noise(200 * KIB + 17))
    (tree.stored / "file").write_bytes(data)
    with opened(tree.mounted / "file") as fd, mmap.mmap(fd, 0) as mapped:
        assert_same(mapped[:], data)
        for offset in (0, 4094, len(data) - 6):
            mapped[offset:offset + 6] = data[offset:offset + 6] = b"mapped"
        mapped.flush()
        assert_same((tree.stored / "file").read_bytes(), data)


def test_mapped_write_to_an_appending_file_stays_in_place(tree):
    (tree.stored / "file").write_bytes(b"0123456789")
    with opened(tree.mounted / "file", os.O_RDWR | os.O_APPEND) as fd, mmap.mmap(fd, 0) as mapped:
        mapped[:2] = b"ab"
        mapped.flush()
    assert (tree.stored / "file").read_bytes() == b"ab23456789"


def test_private_mapping_changes_nothing(tree):
    (tree.stored / "file").write_bytes(b"original")
    with opened(tree.mounted / "file") as fd, mmap.mmap(fd, 0, mmap.MAP_PRIVATE) as mapped:
        mapped[:3] = b"xxx"
        assert mapped[:] == b"xxxginal"
    assert (tree.stored / "file").read_bytes() == b"original"


def test_unlinked_file_stays_usable_while_open(tree):
    with opened(tree.mounted / "file") as fd:
        os.write(fd, b"before")
        os.unlink(tree.mounted / "file")
        assert os.listdir(tree.mounted) == os.listdir(tree.stored) == []
        os.write(fd, b" after")
        os.fsync(fd)
        os.fchmod(fd, 0o600)
        os.ftruncate(fd, 10)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 100, 0) == b"before aft"
        found = os.fstat(fd)
        assert (found.st_nlink, found.st_size, found.st_mode & 0o777) == (0, 10, 0o600)


def test_fallocate_reserves_space(tree):
    with opened(tree.mounted / "file") as fd:
        fallocate(fd, 0, 0, MIB)
        fallocate(fd, KEEP_SIZE, MIB, MIB)
        assert os.fstat(fd).st_size == MIB
    stored = os.stat(tree.stored / "file")
    assert stored.st_size == MIB and stored.st_blocks * 512 >= 2 * MIB


def test_punched_hole_reads_as_zeros_and_frees_space(tree):
    data = bytearray(noise(256 * KIB))
    with opened(tree.mounted / "file") as fd:
        os.write(fd, data)
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 1000, 200 * KIB)
        data[1000:1000 + 200 * KIB] = bytes(200 * KIB)
        assert_same(os.pread(fd, MIB, 0), data)
    assert_same((tree.stored / "file").read_bytes(), data)
    assert os.stat(tree.stored / "file").st_blocks * 512 < 128 * KIB


def test_seek_finds_data_and_holes(tree):
    with opened(tree.mounted / "file") as fd:
        os.pwrite(fd, noise(64 * KIB), MIB)
        os.ftruncate(fd, 4 * MIB)
        assert os.lseek(fd, 0, os.SEEK_HOLE) == 0
        assert os.lseek(fd, 0, os.SEEK_DATA) == MIB
        assert os.lseek(fd, MIB, os.SEEK_HOLE) == MIB + 64 * KIB
        with fails_with(errno.ENXIO):
            os.lseek(fd, 2 * MIB, os.SEEK_DATA)


def test_copy_file_range_moves_no_data_over_the_network(tree, rails):
    def carried():
        return sum(rail.bytes_to(side) for rail in rails for side in ("server", "client"))
    data = noise(4 * MIB)
    (tree.stored / "source").write_bytes(data)
    before, done = carried(), 0
    with opened(tree.mounted / "source") as source, opened(tree.mounted / "copy") as copy:
        while count := os.copy_file_range(source, copy, 8 * MIB, 100 + done, 7 + done):
            done += count
        assert os.fstat(copy).st_size == len(data) - 93
    assert carried() - before < MIB
    assert_same((tree.stored / "copy").read_bytes(), bytes(7) + data[100:])


def test_copy_file_range_sees_writes_not_yet_flushed(tree):
    with opened(tree.mounted / "source") as source, opened(tree.mounted / "copy") as copy:
        os.write(copy, b"x" * 100 * KIB)
        os.write(source, noise(100 * KIB))
        assert os.copy_file_range(source, copy, 100 * KIB, 0, 0) == 100 * KIB
        assert_same(os.pread(copy, MIB, 0), noise(100 * KIB))
    assert_same((tree.stored / "copy").read_bytes(), noise(100 * KIB))


def test_threads_writing_one_file_keep_their_own_ranges(tree):
    chunk = 50_001
    with opened(tree.mounted / "file") as fd, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: os.pwrite(fd, noise(chunk, n), n * chunk), range(24)))
    assert_same((tree.stored / "file").read_bytes(), b"".join(noise(chunk, n) for n in range(24)))
