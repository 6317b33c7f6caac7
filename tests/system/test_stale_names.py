"""A call that destroys something reaches what its path names now, not what the kernel cached."""

import contextlib
import ctypes
import errno
import functools
import os
import time

import pytest

import sharing
from harness import USER, bystanders, fails_with, kernel, opened, wait_until
from sharing import (as_user, before_the_notice, give_to_user, meanwhile, paused, requests_for,
                     start_waiting, turns_for, wait_until_idle, warm)
from test_coherence import swap_directory, swap_symlink

pair, pair_lab = sharing.pair, sharing.pair_lab

AT_EMPTY_PATH = 0x1000
CALLS = {
    "truncate": lambda path: os.truncate(path, 0),
    "overwrite": lambda path: path.write_text("written"),
    "chmod": lambda path: os.chmod(path, 0o600),
    "utime": lambda path: os.utime(path, (1, 1)),
    "unlink": os.unlink,
    "rename": lambda path: os.rename(path, path.with_name("moved")),
    "rename over": lambda path: os.rename(path.with_name("spare"), path),
}


def state(path):
    return path.exists() and (path.read_text(), path.stat().st_mode, path.stat().st_mtime_ns)


def cache(pair, directory, *names):
    """A walk that had to ask for a directory would wait in the mount, and let the notice win."""
    os.chown(pair.server.directory, USER.uid, USER.gid)  # Anyone else's walk may ask for its ACL.
    wait_until(lambda: not requests_for(pair.mount_b, lambda: as_user(directory.stat)),
               "the directories to be cached")
    for name in names:
        as_user(warm, directory / name)


def check_rotation(pair, call):
    """A runs `mv log log.1` and makes a new log, and B's call must reach that one."""
    def rotate():
        (pair.a / "log").rename(pair.a / "log.1")
        (pair.a / "log").write_text("fresh")
        fresh.append(state(pair.stored / "log"))

    (pair.stored / "log").write_text("precious")
    (pair.stored / "spare").write_text("spare")
    give_to_user(pair.stored)
    precious, fresh = state(pair.stored / "log"), []
    cache(pair, pair.b, "spare", "log")
    before_the_notice(pair.mount_b, lambda: as_user(rotate), lambda: as_user(call, pair.b / "log"))
    assert state(pair.stored / "log.1") == precious
    assert state(pair.stored / "log") != fresh[0]


def check_swap(pair, swap, call):
    """A makes `current` lead to another tree, and B's call must reach the file in that one."""
    for version in ("old", "new"):
        (pair.stored / version / "sub").mkdir(parents=True)
        for name in ("file", "spare"):
            (pair.stored / version / "sub" / name).write_text(f"{version} {name}")
    old, new = (state(pair.stored / version / "sub/file") for version in ("old", "new"))
    if swap is swap_symlink:
        (pair.stored / "current").symlink_to("old")
    else:
        (pair.stored / "old").rename(pair.stored / "current")
    give_to_user(pair.stored)
    cache(pair, pair.b / "current/sub", "spare", "file")
    before_the_notice(pair.mount_b, lambda: swap(pair.a),
                      lambda: as_user(call, pair.b / "current/sub/file"))
    assert state(pair.stored / "old/sub/file") == old
    assert state(pair.stored / "current/sub/file") != new


@pytest.mark.also_in_guest
@pytest.mark.parametrize("call", CALLS)
def test_call_on_a_rotated_log_leaves_the_old_one_alone(pair, call):
    check_rotation(pair, CALLS[call])


@pytest.mark.parametrize("swap", [pytest.param(swap_directory, marks=pytest.mark.also_in_guest),
                                  swap_symlink])
@pytest.mark.parametrize("call", CALLS)
def test_call_below_a_swapped_directory_leaves_the_old_tree_alone(pair, swap, call):
    check_swap(pair, swap, CALLS[call])


def test_open_that_waits_long_in_the_mount_still_misses_a_removed_file(pair):
    """The open waits for a write, and that for the server, until the name has long expired."""
    (pair.stored / "gone").write_text("gone")
    give_to_user(pair.stored)
    with opened(pair.b / "gone", os.O_WRONLY) as fd, bystanders.resting(), \
            contextlib.ExitStack() as outage:
        os.write(fd, b"g")
        cache(pair, pair.b, "gone")
        wait_until_idle(pair.mount_b)
        with paused(pair.mount_b):
            (pair.a / "gone").unlink()
            outage.enter_context(paused(pair.server))
            write = start_waiting(pair.mount_b, os.write, fd, b"o")
            call = start_waiting(pair.mount_b, as_user, (pair.b / "gone").read_text)
        time.sleep(1.5)
        outage.close()
        assert write.result() == 1
        with fails_with(errno.ENOENT):
            call.result()


@pytest.mark.parametrize("closed_a_copy", [False, True])
def test_fchmod_follows_its_descriptor_to_the_rotated_log(pair, closed_a_copy):
    def rotate():
        (pair.a / "log").rename(pair.a / "log.1")
        (pair.a / "log").touch(0o644)

    (pair.stored / "log").touch(0o644)
    with opened(pair.b / "log") as fd:
        if closed_a_copy:
            os.close(os.dup(fd))
        before_the_notice(pair.mount_b, rotate, lambda: os.fchmod(fd, 0o600))
    modes = [(pair.stored / name).stat().st_mode & 0o777 for name in ("log.1", "log")]
    assert modes == [0o600, 0o644]


def test_open_through_a_link_that_a_local_program_has_just_replaced_works(pair):
    """The old link is stale, and the notice of that must not refuse the kernel's one retry. The
    server reads changes in batches, so one that follows another is reported late."""
    (pair.stored / "file").write_text("found")
    for turn in turns_for(2):
        link, spare = pair.stored / f"link{turn}", pair.stored / f"spare{turn}"
        link.symlink_to("file")
        spare.symlink_to("file")
        time.sleep(0.005)
        (pair.b / link.name).lstat()
        (pair.stored / "file").touch()
        time.sleep(turn % 40 / 10_000)
        spare.rename(link)
        assert (pair.b / link.name).read_text() == "found"


def test_open_outlasts_its_file_being_replaced_while_the_mount_is_stopped(pair):
    """For a second after a link is replaced, each open uses up the kernel's one retry. Some of
    these are stopped between that retry's lookup and its open."""
    def read(name):
        assert (pair.b / name).read_text() in ("old", "new")

    def replace(name, make):
        make(pair.stored / "spare")
        (pair.stored / "spare").rename(pair.stored / name)

    names = [f"file{number}" for number in range(24)]
    for name in names:
        (pair.stored / name).write_text("old")
    (pair.stored / "link").symlink_to("file0")
    with meanwhile(*[functools.partial(read, name) for name in names]):
        read("link")
        replace("link", lambda path: path.symlink_to("file1"))
        time.sleep(0.3)
        with paused(pair.mount_b):
            for name in names:
                replace(name, lambda path: path.write_text("new"))
            time.sleep(2)


def test_link_that_reaches_the_server_with_a_replaced_file_is_made_to_the_new_one(pair):
    """The kernel checks no permission on a set-uid source. That check could show it that the old
    file has no links, and it would then refuse the call by itself: see docs/differences.md."""
    (pair.stored / "file").write_text("old")
    (pair.stored / "file").chmod(0o4644)
    (pair.stored / "spare").write_text("new")
    with opened(pair.b / "file", os.O_RDONLY) as old:
        warm(pair.b / "file")
        before_the_notice(pair.mount_b, lambda: os.rename(*(pair.stored / name
                                                            for name in ("spare", "file"))),
                          lambda: os.link(pair.b / "file", pair.b / "second"))
        assert (pair.stored / "second").read_text() == "new"
        with fails_with(errno.ENOENT):
            kernel.call("linkat", old, "", -100, pair.b / "third", AT_EMPTY_PATH)


def test_directory_removed_while_open_is_listed_as_gone(server, mount):
    with bystanders.resting():  # They would leave a listing in the cache.
        (server.directory / "gone").mkdir()
        with opened(mount / "gone", os.O_RDONLY) as fd:
            server.stop()
            (server.directory / "gone").rmdir()
            server.start()
            with fails_with(errno.ENOENT):  # Which readdir takes for the end.
                kernel.call("getdents64", fd, ctypes.create_string_buffer(4096), 4096)
