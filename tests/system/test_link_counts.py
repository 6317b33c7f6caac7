"""The kernel counts a file's links by itself, and refuses to link one that it thinks has none."""

import functools
import os
import stat
import time

import pytest

import pairs
from harness import USER, acting_as, opened
from harness.faults import frozen
from pairs import QUIET_DATA, file_in
from sharing import Background, briefly_and_at_length, meanwhile, start_waiting, turns_for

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


MAKERS = {"symbolic link": functools.partial(os.symlink, "target"), "fifo": os.mkfifo,
          "socket": lambda path: os.mknod(path, stat.S_IFSOCK | 0o644)}


@briefly_and_at_length(0.5)
@pytest.mark.parametrize("kind", MAKERS)
def test_special_file_can_be_linked_after_links_that_the_server_made_were_removed(
        pair, kind, seconds):
    link = functools.partial(os.link, follow_symlinks=False)
    with acting_as(USER):
        for turn in turns_for(seconds, at_least=100):
            first, *others = (f"{name}{turn}" for name in ("first", "second", "third"))
            MAKERS[kind](pair.a / first)
            for other in others:
                link(pair.stored / first, pair.stored / other)
            for other in others:
                (pair.a / other).unlink()
            link(pair.a / first, pair.a / others[0])
            assert (pair.a / first).lstat().st_nlink == 2


def test_removal_that_hangs_does_not_hold_back_the_link_count_of_another_file(lab):
    def remove_links():
        for name in "abc":
            (mount / "fast" / name).unlink()
        return (mount / "fast/file").stat().st_nlink

    server = lab.server()
    slow = lab.disk(server.directory / "slow")
    (slow / "file").touch()
    mount = lab.mount(server)
    (mount / "fast").mkdir()
    (mount / "fast/file").touch()
    for name in "abc":
        os.link(mount / "fast/file", mount / "fast" / name)
    (mount / "slow/file").stat()
    with frozen(slow):
        removal = start_waiting(mount, (mount / "slow/file").unlink)
        assert Background(remove_links).result(3) == 1  # A count is held for 5 s at most.
        assert not removal.done()
    removal.result()
