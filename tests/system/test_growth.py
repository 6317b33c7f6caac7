"""Many open directories, deep trees and long streams."""

import errno
import os
from pathlib import Path

import pytest

from harness import assert_same, fails_with, noise, read_each, run, wait_until


def test_many_directories_are_read_side_by_side(lab, server):
    names = sorted(f"file{number}" for number in range(1500))
    for name in names:
        (server.directory / name).touch()
    mount = lab.mount(server, cache="none")
    readers = [os.scandir(mount) for _ in range(50)]  # More than keep their batch meanwhile.
    for listing in zip(*zip(*readers, strict=True)):
        assert sorted(entry.name for entry in listing) == names


@pytest.mark.parametrize("level, nested", [(1, False), (100, False), (1, True)],
                         ids=["from the top", "from far down", "on a nested disk"])
def test_deep_directory_is_served_until_it_leaves_the_export(lab, server, level, nested):
    mount, stored, outside = lab.mount(server), server.directory, lab.directory() / "d"
    (stored / "d/d/d").mkdir(parents=True)
    if nested:
        run(["mount", "-t", "tmpfs", "none", stored / "d/d/d"])
    fd = os.open(mount / "d/d/d", os.O_PATH)
    for _ in range(1500):  # Deeper than one path can climb.
        os.mkdir("d", dir_fd=fd)
        fd, above = os.open("d", os.O_PATH, dir_fd=fd), fd
        os.close(above)
    os.rename(stored / ("d/" * level), stored / "moved")
    os.mkdir("inside", dir_fd=fd)
    os.rename(stored / "moved/d", outside)
    for _ in range(2):
        with fails_with(errno.ESTALE, errno.ENOENT):
            os.mkdir("escaped", dir_fd=fd)
    os.close(fd)
    if nested:
        run(["umount", "--lazy", outside / "d"])
    run(["rm", "-r", outside])


def test_watches_on_a_deep_tree_that_has_left_the_export_end_without_climbing_it(lab, server):
    def marks():
        return "".join(read_each(f"/proc/{server.pid}/fdinfo", Path.read_text).values()).count(
            "fanotify ino:")

    mount, log = lab.mount(server), lab.directory() / "calls"
    os.makedirs(mount / ("d/" * 200))
    assert marks() >= 200
    tracer = lab.spawn(["strace", "-f", "-o", log, "-e", "trace=openat", "-p", server.pid])
    tracer.wait_for_log("attached")
    os.rename(server.directory / "d", lab.directory() / "d")
    mount.unmount()
    wait_until(lambda: not marks(), "the marks to go")
    tracer.stop()
    assert log.read_text().count('".."') < 200


@pytest.mark.no_bystanders("their requests call every lane back")
@pytest.mark.parametrize("counter", ["rchar", "wchar"], ids=["writer", "reader"])
def test_one_stream_uses_every_lane(lab, server, counter):
    data = noise(32 << 20)
    mount = lab.mount(server, lanes=4)
    if counter == "rchar":
        (mount / "file").write_bytes(data)
        assert_same((server.directory / "file").read_bytes(), data)
    else:
        (server.directory / "file").write_bytes(data)
        assert_same((mount / "file").read_bytes(), data)
    moved = [int(dict(map(str.split, (task / "io").read_text().splitlines()))[f"{counter}:"])
             for task in Path(f"/proc/{mount.pid}/task").iterdir()
             if (task / "comm").read_text().startswith("lane")]
    assert len(moved) == 4 and min(moved) > len(data) / 8, moved
