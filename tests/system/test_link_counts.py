"""The kernel counts a file's links by itself, and refuses to link one that it thinks has none."""

import os
import time

import pytest

import pairs
from harness import USER, acting_as, opened
from pairs import QUIET_DATA, file_in
from sharing import briefly_and_at_length, meanwhile, turns_for

pair, disk_lab = pairs.pair, pairs.disk_lab


def replace(path):
    other = path.with_name("other")
    other.touch()
    other.rename(path)
    path.unlink()


REMOVALS = {"unlink": os.unlink, "rename": replace}
# All but the first change the kernel's attributes all the time.
WORK = {
    "none": lambda fd, path: time.sleep(0.01),
    "write": lambda fd, path: os.pwrite(fd, b"x", 0),
    "fstat": lambda fd, path: (os.pwrite(fd, b"x", 0), os.fstat(fd)),
    "stat": lambda fd, path: (os.utime(fd), os.pread(fd, 1, 0), os.stat(path)),
}


def link_and_remove(file, linker, remove, seconds):
    link, source = file.a.with_name("link"), getattr(file, linker)
    for turn in turns_for(seconds, at_least=20):
        os.link(source, source.with_name("link"))
        remove(link)
        os.link(file.a, link)
        if turn % 4 == 0:  # A stat corrects the kernel's count, so most turns have none.
            assert file.a.stat().st_nlink == 2
        remove(link)
        if turn % 4 == 0:
            assert file.a.stat().st_nlink == 1


@briefly_and_at_length(0.3)
@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("linker", ["a", "b", "stored"])
class TestFileCanBeLinkedAfterALinkWasRemoved:
    @pytest.mark.also_in_guest
    def test_closed(self, pair, linker, removal, seconds):
        file = file_in(pair, QUIET_DATA)
        with acting_as(USER):
            link_and_remove(file, linker, REMOVALS[removal], seconds)

    @pytest.mark.parametrize("work", WORK)
    def test_open(self, pair, linker, removal, work, seconds):
        file = file_in(pair, QUIET_DATA)
        with (acting_as(USER), opened(file.a, os.O_RDWR) as fd,
              meanwhile(*[lambda: WORK[work](fd, file.a)] * 2)):
            link_and_remove(file, linker, REMOVALS[removal], seconds)
