"""Directories, links and renames."""

import errno
import os
import socket
import stat

import pytest

from harness import IN_GUEST, fails_with, kernel, opened

pytestmark = pytest.mark.also_in_guest

AT_FDCWD, NOREPLACE, EXCHANGE = -100, 1, 2
MANY = 250 if IN_GUEST else 3000


def rename(old, new, flags):
    kernel.call("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)


def contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def fill(directory, count):
    names = {f"{number:05}-{'n' * (number % 200)}" for number in range(count)}
    for name in names:
        os.mknod(f"{directory}/{name}")
    return names


def test_directories_are_made_and_removed(tree):
    os.makedirs(tree.mounted / "a/b/c", 0o750)
    assert stat.S_IMODE(os.stat(tree.stored / "a/b/c").st_mode) == 0o750
    os.rmdir(tree.mounted / "a/b/c")
    assert os.listdir(tree.stored / "a/b") == os.listdir(tree.mounted / "a/b") == []


def test_unlink_removes_the_name(tree):
    (tree.stored / "file").touch()
    os.unlink(tree.mounted / "file")
    assert not (tree.stored / "file").exists() and not (tree.mounted / "file").exists()


def test_refusals_keep_the_servers_errno(tree):
    (tree.stored / "full/inner").mkdir(parents=True)
    (tree.stored / "empty").mkdir()
    with fails_with(errno.ENOENT):
        os.stat(tree.mounted / "missing")
    with fails_with(errno.EEXIST):
        os.mkdir(tree.mounted / "full")
    with fails_with(errno.ENOTEMPTY):
        os.rmdir(tree.mounted / "full")
    with fails_with(errno.ENOTEMPTY):
        os.rename(tree.mounted / "empty", tree.mounted / "full")
    with fails_with(errno.ENAMETOOLONG):
        os.mkdir(tree.mounted / ("n" * 256))
    with fails_with(errno.ENAMETOOLONG):
        os.stat(tree.mounted / ("n" * 1000))


def test_names_are_bytes(tree):
    names = {b"\xff\xfe", b"new\nline", b" ", b"...", b"back\\slash", b"n" * 255, b"Case", b"case",
             "\u00e9".encode(), "e\u0301".encode()}
    for name in names:
        (tree.mounted / os.fsdecode(name)).write_bytes(name)
    assert set(os.listdir(bytes(tree.stored))) == set(os.listdir(bytes(tree.mounted))) == names
    for name in names:
        assert (tree.stored / os.fsdecode(name)).read_bytes() == name


def test_rename_replaces_its_target(tree):
    (tree.mounted / "new").write_text("new")
    (tree.mounted / "old").write_text("old")
    with opened(tree.mounted / "old") as replaced:
        os.rename(tree.mounted / "new", tree.mounted / "old")
        assert os.read(replaced, 10) == b"old"
    assert contents(tree.stored) == contents(tree.mounted) == {"old": "new"}


def test_rename_noreplace_keeps_its_target(tree):
    (tree.mounted / "a").write_text("a")
    (tree.stored / "b").write_text("b")
    with fails_with(errno.EEXIST):
        rename(tree.mounted / "a", tree.mounted / "b", NOREPLACE)
    rename(tree.mounted / "a", tree.mounted / "c", NOREPLACE)
    assert contents(tree.stored) == {"b": "b", "c": "a"}


def test_rename_exchange_swaps_both_names(tree):
    (tree.mounted / "a").write_text("a")
    (tree.mounted / "b").write_text("b")
    rename(tree.mounted / "a", tree.mounted / "b", EXCHANGE)
    assert contents(tree.stored) == contents(tree.mounted) == {"a": "b", "b": "a"}


def test_open_directory_follows_a_rename_of_its_parent(tree):
    os.makedirs(tree.mounted / "a/inner")
    os.mkdir(tree.mounted / "b")
    with opened(tree.mounted / "a/inner", os.O_RDONLY) as inner:
        os.rename(tree.mounted / "a", tree.mounted / "b/moved")
        os.mkdir("made", dir_fd=inner)
    assert (tree.stored / "b/moved/inner/made").is_dir()


def test_hard_links_share_one_file(tree):
    (tree.mounted / "first").write_text("one")
    os.link(tree.mounted / "first", tree.mounted / "second")
    assert os.path.samefile(tree.mounted / "first", tree.mounted / "second")
    assert os.path.samefile(tree.stored / "first", tree.stored / "second")
    assert os.stat(tree.mounted / "first").st_nlink == 2
    (tree.mounted / "second").write_text("two")
    assert (tree.mounted / "first").read_text() == "two"
    os.unlink(tree.mounted / "second")
    assert os.stat(tree.mounted / "first").st_nlink == 1
    assert (tree.mounted / "first").read_text() == "two"


def test_symlink_keeps_any_target(tree):
    for number, target in enumerate(["plain", "/etc/passwd", "../../..", "\udcff", "t" * 4095]):
        os.symlink(target, tree.mounted / f"made{number}")
        assert os.readlink(tree.stored / f"made{number}") == target
        os.symlink(target, tree.stored / f"found{number}")
        assert os.readlink(tree.mounted / f"found{number}") == target


def test_mknod_makes_every_kind_of_node(tree):
    device = os.makedev(300, 70000)
    for kind, number in [(stat.S_IFREG, 0), (stat.S_IFIFO, 0), (stat.S_IFSOCK, 0),
                         (stat.S_IFCHR, device), (stat.S_IFBLK, device)]:
        os.mknod(tree.mounted / str(kind), kind | 0o640, number)
        for directory in (tree.stored, tree.mounted):
            found = os.stat(directory / str(kind))
            assert (found.st_mode, found.st_rdev) == (kind | 0o640, number)


def test_fifos_and_sockets_serialize_data(tree):
    os.mkfifo(tree.mounted / "fifo")
    with opened(tree.mounted / "fifo", os.O_RDWR) as fifo:
        os.write(fifo, b"ping")
        assert os.read(fifo, 10) == b"ping"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as end:
        end.bind(str(tree.mounted / "socket"))
        end.sendto(b"pong", str(tree.mounted / "socket"))
        assert end.recv(10) == b"pong"


def test_listing_gives_types_and_inode_numbers(tree):
    (tree.stored / "file").write_text("12345")
    (tree.stored / "directory").mkdir()
    (tree.stored / "link").symlink_to("missing")
    entries = {entry.name: entry for entry in os.scandir(tree.mounted)}
    assert entries["file"].is_file() and entries["file"].stat().st_size == 5
    assert entries["directory"].is_dir() and entries["link"].is_symlink()
    for entry in entries.values():
        assert entry.inode() == os.lstat(entry.path).st_ino


def test_long_listing_has_each_name_once(tree):
    names = fill(tree.stored, MANY)
    assert sorted(os.listdir(tree.mounted)) == sorted(names)
    assert sorted(os.listdir(tree.mounted)) == sorted(names)


def test_removing_while_listing_skips_nothing(tree):
    fill(tree.stored, MANY)
    for entry in os.scandir(tree.mounted):
        os.unlink(entry.path)
    assert os.listdir(tree.stored) == []


def test_rewound_listing_shows_new_names(tree):
    with opened(tree.mounted, os.O_RDONLY) as fd:
        assert os.listdir(fd) == []
        (tree.mounted / "new").touch()
        assert os.listdir(fd) == ["new"]


@pytest.mark.host_only
def test_tree_deeper_than_the_longest_path_works(tree):
    fd = os.open(tree.mounted, os.O_RDONLY)
    for _ in range(40):
        os.mkdir("d" * 200, dir_fd=fd)
        fd, parent = os.open("d" * 200, os.O_RDONLY, dir_fd=fd), fd
        os.close(parent)
    os.symlink("bottom", "link", dir_fd=fd)
    assert os.readlink("link", dir_fd=fd) == "bottom"
    os.close(fd)
