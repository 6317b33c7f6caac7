"""Attributes, extended attributes and statfs."""

import errno
import os
import stat
import time

import pytest

from harness import fails_with, noise, opened

pytestmark = pytest.mark.also_in_guest

FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks", "st_atime_ns",
          "st_mtime_ns", "st_ctime_ns")


def attributes(path):
    found = os.lstat(path)
    return {field: getattr(found, field) for field in FIELDS}


def test_stat_matches_the_server(tree):
    (tree.stored / "file").write_bytes(noise(10_000))
    os.chown(tree.stored / "file", 70_000, 4_000_000_000)
    (tree.stored / "directory/inner").mkdir(parents=True)
    (tree.stored / "link").symlink_to("file")
    for name in ("file", "directory", "link"):
        assert attributes(tree.mounted / name) == attributes(tree.stored / name)


def test_mode_and_owner_change_separately(tree):
    path = tree.mounted / "file"
    path.touch()
    os.chown(path, 1234, -1)
    os.chown(path, -1, 5678)
    os.chmod(path, 0o7751)
    found = os.stat(tree.stored / "file")
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (1234, 5678, 0o7751)
    assert attributes(path) == attributes(tree.stored / "file")


def test_times_keep_their_nanoseconds(tree):
    (tree.mounted / "file").touch()
    for times in [(1_234_567_890_123_456_789, 987_654_321_000_000_001),
                  (-1_000_000_001, 5_000_000_000_999_999_999)]:
        os.utime(tree.mounted / "file", ns=times)
        for directory in (tree.stored, tree.mounted):
            found = os.stat(directory / "file")
            assert (found.st_atime_ns, found.st_mtime_ns) == times


def test_touch_sets_the_current_time(tree):
    (tree.stored / "file").touch()
    os.utime(tree.stored / "file", (1, 1))
    os.utime(tree.mounted / "file")
    assert abs(os.stat(tree.stored / "file").st_mtime - time.time()) < 600


def test_time_set_after_a_write_survives_close(tree):
    with opened(tree.mounted / "file") as fd:
        os.write(fd, noise(500_000))
        os.utime(fd, (1000, 2000))
    assert os.stat(tree.stored / "file").st_mtime == os.stat(tree.mounted / "file").st_mtime == 2000


def test_changing_a_symlink_leaves_its_target_alone(tree):
    (tree.stored / "target").touch()
    (tree.stored / "link").symlink_to("target")
    before = attributes(tree.stored / "target")
    os.lchown(tree.mounted / "link", 12, 34)
    os.utime(tree.mounted / "link", (5, 6), follow_symlinks=False)
    link = os.lstat(tree.stored / "link")
    assert (link.st_uid, link.st_gid, link.st_mtime) == (12, 34, 6)
    assert attributes(tree.stored / "target") == before


def test_extended_attributes_are_set_listed_and_removed(tree):
    values = {"user.empty": b"", "user.binary": noise(2000), "user." + "n" * 250: b"\0"}
    (tree.mounted / "file").touch()
    (tree.mounted / "directory").mkdir()
    for name in ("file", "directory"):
        mounted, stored = tree.mounted / name, tree.stored / name
        for key, value in values.items():
            os.setxattr(mounted, key, value)
            assert os.getxattr(stored, key) == os.getxattr(mounted, key) == value
        assert set(os.listxattr(mounted)) == set(values)
        os.removexattr(mounted, "user.binary")
        assert set(os.listxattr(stored)) == set(values) - {"user.binary"}


def test_extended_attribute_refusals_keep_their_errno(tree):
    path = tree.mounted / "file"
    path.touch()
    os.setxattr(path, "user.there", b"1")
    with fails_with(errno.EEXIST):
        os.setxattr(path, "user.there", b"2", os.XATTR_CREATE)
    with fails_with(errno.ENODATA):
        os.setxattr(path, "user.missing", b"2", os.XATTR_REPLACE)
    with fails_with(errno.ENODATA):
        os.getxattr(path, "user.missing")
    with fails_with(errno.ENODATA):
        os.removexattr(path, "user.missing")
    with fails_with(errno.EOPNOTSUPP):
        os.setxattr(path, "unknown.space", b"")
    assert os.getxattr(path, "user.there") == b"1"


def test_statfs_describes_the_servers_disk(tree):
    mounted, stored = os.statvfs(tree.mounted), os.statvfs(tree.stored)
    assert mounted.f_blocks * mounted.f_frsize == stored.f_blocks * stored.f_frsize
    assert mounted.f_namemax == stored.f_namemax
    assert 0 < mounted.f_bavail <= mounted.f_bfree < mounted.f_blocks
