"""A file that the export holds twice, through a bind mount, is still one file."""

import errno
import os

import pytest

from harness import USER, fails_with, kernel, opened, run, wait_until
from sharing import give_to_user, warm


def bind(server, read_only=False):
    """Makes real/file, and mounts real at alias."""
    real, alias = server.directory / "real", server.directory / "alias"
    for directory in (real, alias):
        directory.mkdir(exist_ok=True)
    (real / "file").write_text("precious")
    give_to_user(real)
    kernel.mount(real, alias, None, flags=kernel.MS_BIND)
    if read_only:
        kernel.mount(real, alias, None, flags=kernel.MS_BIND | kernel.MS_REMOUNT | kernel.MS_RDONLY)


@pytest.mark.also_in_guest
def test_copy_onto_an_alias_is_refused_as_the_same_file(lab, server):
    bind(server)
    mount = lab.mount(server)
    copy = run(["cp", mount / "real/file", mount / "alias/file"], user=USER, check=False)
    assert (server.directory / "real/file").read_text() == "precious"
    assert copy.returncode and "are the same file" in copy.stderr


def test_nested_file_system_mounted_twice_has_one_number_for_each_file(lab, server):
    def numbers(*tops):
        return [{entry.name: (entry.inode(), os.stat(entry).st_ino) for entry in os.scandir(top)}
                for top in tops]

    (lab.tmpfs(server.directory / "real") / "second").touch()
    (lab.tmpfs(server.directory / "other") / "file").touch()
    bind(server)
    mount = lab.mount(server)
    real, alias, other = numbers(mount / "real", mount / "alias", mount / "other")
    assert real == alias and len({real["file"], real["second"], other["file"]}) == 3
    server.restart()
    for seen in (lab.mount(server), mount):
        assert numbers(seen / "other", seen / "alias", seen / "real") == [other, real, real]


@pytest.mark.parametrize("first", ["real", "alias"])
def test_read_only_alias_stays_read_only_and_the_original_writable(lab, server, first):
    bind(server, read_only=True)
    mount = lab.mount(server)
    warm(mount / first / "file")
    for _ in range(2):
        for change in (lambda path: path.write_text("lost"), lambda path: os.truncate(path, 0),
                       lambda path: path.chmod(0o600), os.unlink,
                       lambda path: path.with_name("new").touch()):
            with fails_with(errno.EROFS):
                change(mount / "alias/file")
        assert (server.directory / "real/file").read_text() == "precious"
        (mount / "real/file").write_text("precious")


@pytest.mark.parametrize("written, seen", [("real", "alias"), ("alias", "real")])
def test_change_through_one_alias_shows_through_the_other(lab, server, written, seen):
    bind(server)
    mount = lab.mount(server)
    written, seen = mount / written, mount / seen
    for text in ("the same", "and longer", "short"):
        warm(seen / "file")
        (written / "file").write_text(text)
        assert (seen / "file").read_text() == text
    with opened(seen / "file", os.O_RDONLY) as reader, opened(written / "file") as writer:
        for data in (b"SHORT", b"much longer"):
            os.pread(reader, 100, 0)
            os.pwrite(writer, data, 0)
            wait_until(lambda: os.pread(reader, 100, 0) == data, f"{data} to show", 5)
    assert os.listdir(seen) == ["file"]
    (written / "file").rename(written / "moved")
    wait_until(lambda: os.listdir(seen) == ["moved"] and not (seen / "file").exists(),
               "the rename to show", 5)
