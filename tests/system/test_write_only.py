"""A file that is open only for writing goes round the kernel's cache, and nobody can tell."""

import mmap
import os
import stat
import struct

import pytest

from harness import USER, assert_same, noise, opened
from sharing import as_user, briefly_and_at_length, meanwhile, turns_for

NUMBER = struct.Struct("Q")


@briefly_and_at_length(2)
@pytest.mark.parametrize("syncs", [False, True], ids=["stores", "stores and syncs"])
def test_mapping_of_the_same_page_undoes_no_write(server, mount, seconds, syncs):
    (server.directory / "file").write_bytes(bytes(4096))
    with (opened(mount / "file", os.O_WRONLY) as writer, opened(mount / "file") as fd,
          mmap.mmap(fd, 0) as mapping):
        def count_in_the_mapping():
            before, = NUMBER.unpack_from(mapping, 2048)
            NUMBER.pack_into(mapping, 2048, before + 1)
            if syncs:
                mapping.flush()
            assert NUMBER.unpack_from(mapping, 2048) == (before + 1,)

        with meanwhile(count_in_the_mapping):
            for turn in turns_for(seconds):
                os.pwrite(writer, NUMBER.pack(turn), 0)
                assert NUMBER.unpack_from(mapping) == (turn,)
        mapping.flush()
    assert NUMBER.unpack_from((server.directory / "file").read_bytes()) == (turn,)


@briefly_and_at_length(2)
def test_mapping_can_overwrite_what_was_written(server, mount, seconds):
    (server.directory / "file").write_bytes(bytes(4096))
    with (opened(mount / "file", os.O_WRONLY) as writer, opened(mount / "file") as fd,
          mmap.mmap(fd, 0) as mapping, opened(server.directory / "file") as stored):
        with meanwhile(lambda: mapping[2048]):
            for turn in turns_for(seconds):
                os.pwrite(writer, NUMBER.pack(2 * turn), 0)
                NUMBER.pack_into(mapping, 0, 2 * turn + 1)
                mapping.flush()
                assert os.pread(stored, NUMBER.size, 0) == NUMBER.pack(2 * turn + 1)


@briefly_and_at_length(2)
def test_long_write_leaves_no_old_page_with_a_busy_reader(server, mount, seconds):
    size = 3 << 20
    (server.directory / "file").write_bytes(bytes(size))
    with opened(mount / "file", os.O_WRONLY) as writer, opened(mount / "file", os.O_RDONLY) as fd:
        with meanwhile(lambda: os.pread(fd, 4096, size - 4096)):
            for turn in turns_for(seconds):
                data = bytes([turn % 256]) * size
                os.pwrite(writer, data, 0)
                assert_same(os.pread(fd, size, 0), data)


def test_bytes_can_come_from_a_mapping_of_the_file_itself(server, mount):
    (server.directory / "file").write_bytes(data := noise(4096))
    with (opened(mount / "file", os.O_WRONLY) as writer, opened(mount / "file", os.O_RDONLY) as fd,
          mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping):
        with memoryview(mapping) as view:
            os.pwrite(writer, view[:100], 200)
        assert mapping[:] == data[:200] + data[:100] + data[300:]


@pytest.mark.parametrize("flags", [0, os.O_APPEND], ids=["plain", "appending"])
def test_write_clears_the_set_id_bits(server, mount, flags):
    (server.directory / "file").touch()
    os.chown(server.directory / "file", USER.uid, USER.gid)

    def write():
        with opened(mount / "file", os.O_WRONLY | flags) as fd:
            os.fchmod(fd, 0o6755)
            assert stat.S_IMODE(os.fstat(fd).st_mode) == 0o6755
            os.write(fd, b"x")
            assert os.access(mount / "file", os.X_OK)
            assert stat.S_IMODE(os.fstat(fd).st_mode) == 0o755
    as_user(write)
