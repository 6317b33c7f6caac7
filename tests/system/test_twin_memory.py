"""A mount's copies of mappable pages stay within a share of memory, and lose nothing by that."""

import contextlib
import mmap
import os
import re
import time
from pathlib import Path

import pytest

from harness import assert_same, kernel, noise, opened, plaitfs, run, wait_until
from pairs import QUIET_S

MIB = 1 << 20
LEAST = 32 * MIB
SIZE = 4 * LEAST


def anonymous_bytes(mount):
    status = Path(f"/proc/{mount.status()['pid']}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10


@contextlib.contextmanager
def memory_is_short(lab, where):
    """Covers the files in which the kernel says how much is left."""
    fake = lab.directory()
    if where == "machine":
        target, fake = "/proc/meminfo", fake / "meminfo"
        fake.write_text("MemTotal: 9999999999 kB\nMemAvailable:    1024 kB\n")
    else:
        target = "/sys/fs/cgroup"
        (fake / "memory.max").write_text(f"{9 << 40}\n")
        (fake / "memory.high").write_text("max\n")
        (fake / "memory.stat").write_text(f"anon_thp 0\nanon {8 << 40}\nshmem {1 << 40}\n")
    run(["mount", "--bind", fake, target])
    try:
        yield
    finally:
        kernel.force_unmount(Path(target))


def read_through(fd):
    for offset in range(0, SIZE, MIB):
        assert len(os.pread(fd, MIB, offset)) == MIB


@pytest.fixture
def fd(server, mount):
    (server.directory / "file").touch()
    os.truncate(server.directory / "file", SIZE)
    with opened(mount / "file") as fd:
        yield fd


def test_written_file_keeps_its_twins_until_it_is_closed(mount):
    before = anonymous_bytes(mount)
    with opened(mount / "file") as fd:
        for _ in range(SIZE // MIB):
            os.write(fd, bytes(MIB))
        held = anonymous_bytes(mount)
    assert held - before > SIZE - LEAST
    wait_until(lambda: anonymous_bytes(mount) < held - SIZE + LEAST, "the twins to go")


@pytest.mark.parametrize("where", ["machine", "cgroup"])
def test_idle_file_gives_its_twins_up_when_memory_runs_short(lab, mount, fd, where):
    read_through(fd)
    held = anonymous_bytes(mount)
    with memory_is_short(lab, where):
        wait_until(lambda: anonymous_bytes(mount) < held - SIZE + LEAST, "the twins to go")


def test_mapping_larger_than_the_twins_may_be_spares_local_writes(lab, server, mount, fd):
    data, step = noise(MIB), 64 << 10
    with (memory_is_short(lab, "machine"), mmap.mmap(fd, 0) as array,
          opened(server.directory / "file") as local):
        for offset in range(0, SIZE, step):
            array[offset + 1:offset + step] = data[1:step]
            if offset % LEAST == LEAST - step:
                for earlier in range(offset + step - LEAST, offset + step, step):
                    os.pwrite(local, data[:1], earlier)
    assert_same((server.directory / "file").read_bytes(), data[:step] * (SIZE // step), "the file")


def test_unchanged_file_stays_cached_between_opens_until_memory_runs_short(lab, server, mount):
    def scan(flags):
        before = mount.ops()["read"]
        with opened(mount / "file", flags) as fd:
            read_through(fd)
        return mount.ops()["read"] - before

    (server.directory / "file").write_bytes(bytes(SIZE))
    time.sleep(QUIET_S)
    first = scan(os.O_RDWR)
    # The kernel may reclaim a few pages at any time.
    assert scan(os.O_RDONLY) + scan(os.O_RDWR) < first / 2
    held = anonymous_bytes(mount)
    with memory_is_short(lab, "machine"):
        wait_until(lambda: anonymous_bytes(mount) < held - SIZE + LEAST, "the twins to go")
    assert scan(os.O_RDWR) > first / 2


def test_upgrade_copies_few_twins_and_keeps_stores(server, mount, fd):
    read_through(fd)
    held = anonymous_bytes(mount)
    with mmap.mmap(fd, 0) as array, opened(server.directory / "file") as local:
        array[0] = ord("a")
        plaitfs("upgrade", mount)
        assert anonymous_bytes(mount) < held - SIZE + LEAST
        array[1] = ord("b")
        os.pwrite(local, b"c", 2)
        array.flush()
        assert os.pread(local, 3, 0) == b"abc"
