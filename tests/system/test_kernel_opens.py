"""Opens that the kernel makes itself, for overlayfs and for ioctl. It does not retry on ESTALE."""

import contextlib
import fcntl
import os
import struct

import pytest

import pairs
from harness import USER, acting_as, kernel, opened
from pairs import file_in
from sharing import before_the_notice, give_to_user

pair, disk_lab = pairs.pair, pairs.disk_lab

FS_IOC_GETFLAGS, FS_IOC_SETFLAGS = 0x80086601, 0x40086602
FS_NODUMP_FL = 0x40


def has_nodump(fd):
    return bool(struct.unpack("i4x", fcntl.ioctl(fd, FS_IOC_GETFLAGS, bytes(8)))[0] & FS_NODUMP_FL)


def set_nodump(fd):
    flags, = struct.unpack("i4x", fcntl.ioctl(fd, FS_IOC_GETFLAGS, bytes(8)))
    fcntl.ioctl(fd, FS_IOC_SETFLAGS, struct.pack("i4x", flags | FS_NODUMP_FL))


@contextlib.contextmanager
def overlay(lower, top, point):
    """Its upper layer is top/upper."""
    kernel.mount("overlay", point, "overlay",
                 f"lowerdir={lower},upperdir={top}/upper,workdir={top}/work")
    try:
        yield point
    finally:
        kernel.call("umount2", point, kernel.MNT_DETACH)


@pytest.fixture
def lower(disk_lab, pair):
    lower = disk_lab.directory()
    (lower / "inner").mkdir()
    for name in ("file", "inner/file"):
        (lower / name).write_text("lower\n")
    for name in ("upper", "work"):
        (pair.stored / name).mkdir()
    for top in (lower, pair.stored / "upper"):
        give_to_user(top)
    return lower


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.mark.parametrize("name", [pytest.param("file", marks=pytest.mark.also_in_guest),
                                  "inner/file"])
def test_overlay_copies_a_file_up_to_the_mount_and_appends_to_it(disk_lab, pair, lower, name):
    with overlay(lower, pair.a, disk_lab.directory()) as merged, acting_as(USER):
        for text in ("first\n", "second\n"):
            append(merged / name, text)
        assert (merged / name).read_text() == "lower\nfirst\nsecond\n"
    assert (pair.stored / "upper" / name).read_text() == "lower\nfirst\nsecond\n"
    assert (lower / name).read_text() == "lower\n"


def test_overlay_renames_and_removes_lower_files(disk_lab, pair, lower):
    with overlay(lower, pair.a, disk_lab.directory()) as merged, acting_as(USER):
        (merged / "file").rename(merged / "new")
        append(merged / "new", "more\n")
        (merged / "inner/file").unlink()
        assert sorted(merged.rglob("*")) == [merged / "inner", merged / "new"]
        assert (merged / "new").read_text() == "lower\nmore\n"


def test_flags_of_a_temporary_file_are_read_and_set(pair):
    with acting_as(USER), opened(pair.a, os.O_TMPFILE | os.O_RDWR) as fd:
        assert not has_nodump(fd)
        set_nodump(fd)
        assert has_nodump(fd)


def replace(path):
    path.with_name("new").touch()
    path.with_name("new").rename(path)


MOVES = {"renamed": lambda path: path.rename(path.with_name("new")), "replaced": replace,
         "removed": os.unlink}


@contextlib.contextmanager
def open_on_b_with_nodump(file):
    """The flag tells this file from any other that takes its name."""
    with acting_as(USER):
        with opened(file.stored) as fd:
            set_nodump(fd)
        fd = os.open(file.b, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


@pytest.mark.parametrize("mover", ["a", "b", "stored"])
@pytest.mark.parametrize("move", MOVES)
def test_flags_of_an_open_file_are_read_after_it_has_lost_its_name(pair, move, mover):
    file = file_in(pair, b"text")
    with open_on_b_with_nodump(file) as fd, acting_as(USER):
        MOVES[move](getattr(file, mover))
        assert has_nodump(fd)


@pytest.mark.parametrize("mover", ["a", "stored"])
def test_flags_of_an_open_file_are_read_before_the_notice_of_its_rename(pair, mover):
    file = file_in(pair, b"text")
    with open_on_b_with_nodump(file) as fd:
        assert before_the_notice(pair.mount_b, lambda: MOVES["renamed"](getattr(file, mover)),
                                 lambda: has_nodump(fd))
