"""Set-id bits, file capabilities, user namespaces, inode flags and access times."""

import errno
import mmap
import os
import stat
import struct

import pytest

from harness import OTHER_USER, USER, User, acting_as, fails_with, kernel, opened, run, wait_until

ROOT = User(0, 0)
CAPABILITY = "security.capability"
NET_RAW = struct.pack("5I", 0x2000001, 1 << 13, 0, 0, 0)
LONG_AGO = 1_000_000_000


def make(path, mode, user=None, text="x" * 4096):
    path.write_text(text)
    if user:
        os.chown(path, user.uid, user.gid)
    path.chmod(mode)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(path, flags=os.O_RDWR):
    with opened(path, flags) as fd:
        os.write(fd, b"y")


def allocate(path):
    with opened(path, os.O_RDWR) as fd:
        kernel.fallocate(fd, 0, 0, 8192)


def copy(path):
    with opened(path, os.O_RDWR) as fd:
        os.copy_file_range(fd, fd, 100, 0, 1000)


def write_directly(path):
    with opened(path, os.O_RDWR | os.O_DIRECT) as fd:
        os.write(fd, mmap.mmap(-1, 4096))


CHANGES = {"write": write, "allocate": allocate, "copy": copy, "direct": write_directly,
           "append": lambda path: write(path, os.O_WRONLY | os.O_APPEND),
           "overwrite": lambda path: write(path, os.O_WRONLY),
           "empty": lambda path: os.close(os.open(path, os.O_WRONLY | os.O_TRUNC)),
           "truncate": lambda path: os.truncate(path, 1)}


@pytest.mark.parametrize("change", CHANGES)
def test_set_id_bits_end_up_as_on_the_servers_own_disk(tree, change):
    for user in (USER, OTHER_USER, ROOT):
        for mode in (0o6666, 0o6777, 0o4666, 0o2666):
            found = []
            for top in (tree.stored, tree.mounted):
                path = top / f"{len(found)}-{mode:o}-{user.uid}"
                make(path, mode, USER)
                assert mode_of(path) == mode
                with acting_as(user):
                    CHANGES[change](path)
                found.append(oct(mode_of(path)))
            assert found[1] == found[0], f"{mode:o}, changed by {user}"


UNPACK = """echo text >file; chmod 000 file; cat file; echo more >>file; truncate -s 3 file
            mkdir -m 000 dir other; touch dir/a; ls dir; ln file dir/b; mv dir/a dir/c
            setfattr -n user.a -v b file; mv dir other; rm -r other file"""


def test_root_of_a_user_namespace_gets_past_the_modes_of_its_own_files(tree):
    os.chown(tree.stored, USER.uid, USER.gid)
    result = run(["unshare", "-r", "sh", "-ec", UNPACK], user=USER, cwd=tree.mounted)
    assert result.stdout == "text\na\n"
    assert not os.listdir(tree.stored)


def test_it_does_under_a_server_that_is_not_root_too(lab):
    mount = lab.mount(lab.server(user=USER), user=USER)
    script = "echo text >file; chmod 000 file; cat file; echo more >>file; stat -c %a file; " \
        "python3 -c 'import os; os.truncate(\"file\", 1)'"
    assert run(["unshare", "-r", "sh", "-ec", f"cd {mount}; {script}"], user=USER).stdout == \
        "text\n0\n"


def test_overriding_modes_reaches_only_what_the_caller_could_chmod(lab):
    server = lab.server(export={"root_squash": "yes", "anon_uid": USER.uid})
    mount = lab.mount(server)
    own = server.directory / "own"
    (own / "inner").mkdir(parents=True)
    (own / "target").mkdir()
    make(own / "mine", 0, USER)
    make(own / "theirs", 0o600, OTHER_USER)
    for path in (own, own / "target"):
        os.chown(path, USER.uid, USER.gid)
        path.chmod(0)
    assert (mount / "own/mine").read_text()
    for call in [(mount / "own/theirs").read_text, lambda: (mount / "own/theirs").write_text(""),
                 lambda: (mount / "own/inner").rename(mount / "own/target/inner"),
                 lambda: os.link(mount / "own/theirs", mount / "own/link"),
                 (mount / "own/inner/new").touch]:
        with fails_with(errno.EACCES, errno.EPERM):
            call()
    server.export["read_only"] = "yes"
    server.reload()
    with fails_with(errno.EACCES):
        os.listdir(mount / "own/target")


def test_backup_copies_file_capabilities(tree, lab):
    make(tree.stored / "ping", 0o755)
    os.setxattr(tree.stored / "ping", CAPABILITY, NET_RAW)
    backup = lab.directory()
    run(["rsync", "-aX", f"{tree.mounted}/", backup])
    assert os.getxattr(backup / "ping", CAPABILITY) == NET_RAW


@pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])
def test_root_sets_a_capability_and_a_write_removes_it(tree, user):
    path = tree.mounted / "ping"
    make(path, 0o777)
    os.setxattr(path, CAPABILITY, NET_RAW)
    assert os.getxattr(tree.stored / "ping", CAPABILITY) == NET_RAW
    run(f"echo >>{path}", user=user)
    assert CAPABILITY not in os.listxattr(path) + os.listxattr(tree.stored / "ping")
    os.setxattr(path, CAPABILITY, NET_RAW)
    os.removexattr(path, CAPABILITY)
    assert CAPABILITY not in os.listxattr(tree.stored / "ping")


def test_squashed_root_changes_no_capability_and_no_privileged_flag(lab):
    server = lab.server(export={"root_squash": "yes", "anon_uid": USER.uid}, directory=lab.disk())
    mount = lab.mount(server)
    make(server.directory / "own", 0o755, USER)
    make(server.directory / "ping", 0o755)
    os.setxattr(server.directory / "ping", CAPABILITY, NET_RAW)
    with fails_with(errno.EPERM):
        os.setxattr(mount / "own", CAPABILITY, NET_RAW)
    with fails_with(errno.EPERM):
        os.removexattr(mount / "ping", CAPABILITY)
    for flag, name in [("+i", "own"), ("+a", "own"), ("+d", "ping")]:
        assert "not permitted" in run(["chattr", flag, mount / name], check=False).stderr


def test_writes_ask_nothing_about_capabilities(mount):
    with opened(mount / "file") as fd:
        before = mount.ops()["getxattr"]
        for _ in range(20):
            os.write(fd, b"x")
            os.fstat(fd)
        assert mount.ops()["getxattr"] == before


def test_chattr_and_lsattr(lab):
    def flags(path):
        return run(["lsattr", "-d", path]).stdout.split()[0]
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server)
    (mount / "dir").mkdir()
    make(mount / "file", 0o644, USER)
    run(["chattr", "+d", mount / "file"], user=USER)
    run(["chattr", "+A", mount / "dir"])
    run(["chattr", "+i", mount / "file"])
    assert {"d", "i"} <= set(flags(mount / "file")) and "A" in flags(mount / "dir")
    for name in ("file", "dir"):
        assert flags(mount / name) == flags(server.directory / name)
    for call in [(mount / "file").unlink, lambda: write(mount / "file")]:
        with fails_with(errno.EPERM):
            call()
    (mount / "file").stat()
    run(["chattr", "-i", mount / "file"])
    assert (mount / "file").stat().st_ctime_ns == (server.directory / "file").stat().st_ctime_ns
    (mount / "file").unlink()


@pytest.mark.parametrize("options, flags, user, is_spared", [
    ([], 0, USER, False), ([], os.O_NOATIME, USER, True), ([], os.O_NOATIME, ROOT, True),
    (["noatime"], 0, USER, True), (["noatime"], 0, OTHER_USER, False)])
def test_reading_can_spare_the_access_time(lab, options, flags, user, is_spared):
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server, options=options)
    (server.directory / "dir").mkdir()
    make(server.directory / "small", 0o644, text="x")
    make(server.directory / "large", 0o644, text="x" * 100000)
    for name in ("dir", "small", "large"):
        os.chown(server.directory / name, USER.uid, USER.gid)
        os.utime(server.directory / name, (LONG_AGO, LONG_AGO))
        with acting_as(user), opened(mount / name, os.O_RDONLY | flags) as fd:
            os.listdir(fd) if name == "dir" else os.read(fd, 100)
        assert ((server.directory / name).stat().st_atime == LONG_AGO) == is_spared, name


def test_it_does_after_a_restart_too(lab):
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server)
    make(server.directory / "file", 0o644, text="x" * 100000)
    os.utime(server.directory / "file", (LONG_AGO, LONG_AGO))
    with opened(mount / "file", os.O_RDONLY | os.O_NOATIME) as fd:
        server.restart()
        wait_until(lambda: mount.ops()["reclaim"])
        assert os.read(fd, 1) == b"x"
    assert (server.directory / "file").stat().st_atime == LONG_AGO
