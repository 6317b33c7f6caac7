"""Permissions as programs on a mount meet them, with the kernel's cache in front of the server."""

import contextlib
import errno
import os
import stat

import pytest

from harness import OTHER_USER, USER, User, acting_as, fails_with, opened, run

TEAM = 5039
MEMBER = User(USER.uid, USER.gid, range(5000, 5040))


def make_directory(path, mode, uid=0, gid=0):
    path.mkdir()
    os.chown(path, uid, gid)
    path.chmod(mode)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def owner_of(path):
    return path.stat().st_uid, path.stat().st_gid


def test_fortieth_group_grants_access(tree):
    make_directory(tree.stored / "team", 0o770, gid=TEAM)
    run(f"cd {tree.mounted}/team; echo text >file; chgrp {TEAM} file; ls; cat file", user=MEMBER)
    assert owner_of(tree.stored / "team/file") == (USER.uid, TEAM)
    assert "denied" in run(["ls", tree.mounted / "team"], user=USER, check=False).stderr


def test_groups_that_a_process_just_gained_or_lost_count(tree):
    make_directory(tree.stored / "team", 0o770, gid=TEAM)
    for turn in range(3):
        with acting_as(USER):
            assert not (tree.mounted / f"missing{turn}").exists()
            with fails_with(errno.EACCES):
                (tree.mounted / f"team/{turn}").mkdir()
        with acting_as(MEMBER):
            (tree.mounted / f"team/{turn}").mkdir()


def test_name_that_root_cached_lets_nobody_else_in(tree):
    make_directory(tree.stored / "private", 0o700)
    (tree.stored / "private/file").write_text("secret")
    assert (tree.mounted / "private/file").read_text() == "secret"
    assert os.listdir(tree.mounted / "private") == ["file"]
    with acting_as(USER):
        for call, name in [(os.stat, "private/file"), (open, "private/file"),
                           (os.listdir, "private")]:
            with fails_with(errno.EACCES):
                call(tree.mounted / name)


def test_setgid_directory_hands_down_its_group(tree):
    make_directory(tree.stored / "team", 0o2770, gid=TEAM)
    run("mkdir sub; touch sub/file", cwd=tree.mounted / "team", user=MEMBER)
    for top in (tree.stored, tree.mounted):
        assert owner_of(top / "team/sub/file") == (USER.uid, TEAM)
        assert mode_of(top / "team/sub") == 0o2755


def test_sticky_directory_protects_others_files(tree):
    tree.stored.chmod(0o1777)
    with acting_as(USER):
        (tree.mounted / "file").touch()
    with acting_as(OTHER_USER):
        (tree.mounted / "own").touch()
        with fails_with(errno.EPERM):
            (tree.mounted / "file").unlink()
        with fails_with(errno.EPERM):
            (tree.mounted / "own").rename(tree.mounted / "file")
        (tree.mounted / "own").unlink()


@pytest.mark.parametrize("umask", [0, 0o027])
def test_callers_umask_applies(tree, umask):
    run("touch file; mkdir directory; mkfifo fifo", cwd=tree.mounted, umask=umask)
    assert [mode_of(tree.stored / name) for name in ("file", "directory", "fifo")] == [
        0o666 & ~umask, 0o777 & ~umask, 0o666 & ~umask]


def test_acl_grants_and_its_mask_limits(tree):
    path = tree.mounted / "file"
    path.touch(0o600)
    run(["setfacl", "-m", f"u:{USER.uid}:rw", path])
    assert mode_of(path) == 0o660
    with acting_as(USER):
        path.write_text("text")
    with acting_as(OTHER_USER), fails_with(errno.EACCES):
        path.read_text()
    path.chmod(0o640)
    with acting_as(USER):
        assert path.read_text() == "text"
        with fails_with(errno.EACCES):
            path.write_text("more")


def test_default_acl_is_inherited_in_place_of_the_umask(tree):
    for top, name in [(tree.mounted, "remote"), (tree.stored, "local")]:
        run(f"mkdir {name}; setfacl -d -m g:{TEAM}:rwx {name}; cd {name}; "
            "umask 077; touch file; mkdir sub", cwd=top)
    acls = [run("getfacl -n file sub", cwd=directory).stdout for directory in
            (tree.stored / "local", tree.stored / "remote", tree.mounted / "remote")]
    assert acls[0] == acls[1] == acls[2]
    with acting_as(MEMBER):
        (tree.mounted / "remote/file").write_text("text")


def change_through(flags, change):
    def through_descriptor(path):
        with opened(path, os.O_WRONLY | flags) as fd:
            change(fd)
    return through_descriptor


CHANGES = {
    "write": change_through(0, lambda fd: os.write(fd, b"x")),
    "append": change_through(os.O_APPEND, lambda fd: os.write(fd, b"x")),
    "open": change_through(os.O_TRUNC, lambda fd: None),
    "ftruncate": change_through(0, lambda fd: os.ftruncate(fd, 1)),
    "fallocate": change_through(0, lambda fd: os.posix_fallocate(fd, 0, 9999)),
    "truncate": lambda path: os.truncate(path, 1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_by_another_user_clears_set_id_bits(tree, change):
    (tree.stored / "program").write_text("text")
    (tree.stored / "program").chmod(0o6777)
    assert mode_of(tree.mounted / "program") == 0o6777
    with acting_as(USER):
        CHANGES[change](tree.mounted / "program")
    assert mode_of(tree.stored / "program") == 0o777
    assert mode_of(tree.mounted / "program") == 0o777


def test_chown_clears_set_id_bits(tree):
    (tree.mounted / "program").touch()
    (tree.mounted / "program").chmod(0o6755)
    os.chown(tree.mounted / "program", USER.uid, -1)
    assert mode_of(tree.stored / "program") == mode_of(tree.mounted / "program") == 0o755


def test_access_is_checked_at_open_and_never_again(tree):
    tree.stored.chmod(0o777)
    with acting_as(USER), opened(tree.mounted / "file", mode=0o444) as fd:
        os.write(fd, b"one two")
        os.fchmod(fd, 0)
        os.ftruncate(fd, 3)
        os.pwrite(fd, b"!", 3)
    assert (tree.stored / "file").read_text() == "one!"


def test_squashed_root_cannot_read_what_its_owner_has_cached(lab):
    server = lab.server(root_squash=True)
    mount = lab.mount(server)
    server.directory.chmod(0o777)
    run("umask 077; echo secret >file; cat file", cwd=mount, user=USER)
    with fails_with(errno.EACCES):
        (mount / "file").read_text()
    with fails_with(errno.EPERM):
        os.chown(mount / "file", 0, 0)


def test_all_squash_makes_everyone_the_chosen_user(lab):
    server = lab.server(export={"all_squash": "yes", "anon_uid": 700, "anon_gid": 701})
    mount = lab.mount(server)
    server.directory.chmod(0o777)
    make_directory(server.directory / "team", 0o770, gid=TEAM)
    for name, user in [("root", None), ("member", MEMBER)]:
        run(f"echo text >{mount}/{name}", user=user)
        assert owner_of(server.directory / name) == (700, 701)
    with acting_as(MEMBER), fails_with(errno.EACCES):
        (mount / "team/file").touch()


@pytest.mark.parametrize("uid, gid, mode, reopens", [
    (0, 0, 0o600, False), (0, TEAM, 0o660, True), (USER.uid, 0, 0o400, True),
], ids=["another's", "the group's", "its own"])
def test_file_that_may_be_a_successor_is_reopened_as_its_opener(lab, uid, gid, mode, reopens):
    directory = lab.directory()
    run(["mount", "-t", "ramfs", "ramfs", directory])  # It has no handles and no birth times.
    stored = directory / "file"
    stored.touch()
    stored.chmod(0o666)
    server = lab.server(directory=directory)
    mount = lab.mount(server)
    with acting_as(MEMBER):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_SYNC)
    os.chown(stored, uid, gid)
    stored.chmod(mode)
    server.restart()
    with contextlib.nullcontext() if reopens else fails_with(errno.EIO), open(fd, "wb") as file:
        file.write(b"text")
    assert stored.read_text() == ("text" if reopens else "")


def test_file_system_without_acls_is_open_to_others_than_the_owner(lab):
    directory = lab.directory()
    run(["mount", "-t", "ramfs", "ramfs", directory])
    (directory / "file").write_text("text")
    assert run(["cat", lab.mount(lab.server(directory=directory)) / "file"], user=USER).stdout
