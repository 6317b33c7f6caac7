"""What a server exports, and as whom it acts."""

import errno
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (BUILD, USER, acting_as, assert_same, fails_with, noise, opened, plaitfs,
                     read_each, run, wait_until)

NOBODY = 65534


def owner(path):
    found = os.lstat(path)
    return found.st_uid, found.st_gid


def inode_numbers(top):
    return {path.relative_to(top): path.lstat().st_ino for path in [top, *top.rglob("*")]}


def test_named_exports_are_separate(lab):
    other = lab.directory()
    server = lab.server(config="[server]\n{listen}state_dir = {state_dir}\n" + "".join(
        f"[export {name}]\ndirectory = {directory}\nkey_file = {{key_file}}\nroot_squash = no\n"
        for name, directory in [("data", "{directory}"), ("other", other)]))
    (lab.mount(server) / "in-data").touch()
    (lab.mount(server, source="store:/other") / "in-other").touch()
    assert os.listdir(server.directory) == ["in-data"]
    assert os.listdir(other) == ["in-other"]


@pytest.mark.parametrize("export", [None, {"read_only": "no"}], ids=["unnamed", "named"])
def test_subdirectory_of_an_export_mounts(lab, export):
    server = lab.server(export=export)
    (server.directory / "a/b").mkdir(parents=True)
    mount = lab.mount(server, source=server.source.rstrip("/") + "/a/b")
    (mount / "file").write_text("deep")
    assert (server.directory / "a/b/file").read_text() == "deep"


def test_symlinks_are_resolved_on_the_client(server, mount):
    (server.directory / "up").symlink_to("../key")
    assert (server.directory / "up").exists()
    with fails_with(errno.ENOENT):
        (mount / "up").read_bytes()


def test_root_server_acts_as_the_caller(server, mount):
    (server.directory / "public").mkdir()
    (server.directory / "public").chmod(0o777)
    with acting_as(USER):
        (mount / "public/file").write_text("mine")
        (mount / "public/directory").mkdir()
        (mount / "public/link").symlink_to("file")
        with fails_with(errno.EACCES):
            (mount / "file").touch()
    assert {owner(path) for path in (server.directory / "public").iterdir()} == {USER[:2]}


def test_squashed_root_acts_as_nobody(lab):
    server = lab.server(root_squash=True)
    server.directory.chmod(0o777)
    (server.directory / "secret").touch(0o600)
    mount = lab.mount(server)
    (mount / "file").write_text("text")
    assert owner(server.directory / "file") == (NOBODY, NOBODY)
    with fails_with(errno.EACCES):
        (mount / "secret").read_bytes()
    with fails_with(errno.EPERM):
        os.chown(mount / "file", 0, 0)


@pytest.mark.parametrize("side", ["export", "mount"])
def test_read_only_refuses_every_change(lab, side):
    server = lab.server(read_only=side == "export")
    (server.directory / "file").write_text("kept")
    (server.directory / "directory").mkdir()
    mount = lab.mount(server, options=["ro"] if side == "mount" else [])
    file, new = mount / "file", mount / "new"
    for change in [lambda: file.write_text("lost"), lambda: os.open(file, os.O_RDWR), new.touch,
                   new.mkdir, file.unlink, (mount / "directory").rmdir, lambda: file.rename(new),
                   lambda: os.link(file, new), lambda: new.symlink_to("file"),
                   lambda: os.mkfifo(new), lambda: file.chmod(0o600), lambda: os.truncate(file, 0),
                   lambda: os.utime(file), lambda: os.setxattr(file, "user.a", b"")]:
        with fails_with(errno.EROFS):
            change()
    assert file.read_text() == "kept"
    assert sorted(os.listdir(server.directory)) == ["directory", "file"]


def test_ordinary_user_serves_and_mounts(lab):
    server = lab.server(user=USER)
    mount = lab.mount(server, user=USER)
    run(f"cd {mount}; mkdir -p a/b; seq 100000 >a/b/file; mv a c; ln c/b/file link; "
        "chmod 400 link; cmp link <(seq 100000); rm c/b/file; cmp link <(seq 100000)", user=USER)
    assert owner(server.directory / "link") == USER[:2]
    plaitfs("umount", mount, user=USER)
    assert mount.wait() == 0 and not mount.mounted


def test_ordinary_users_server_acts_as_itself(lab):
    server = lab.server(user=USER)
    (server.directory / "secret").touch(0o600)
    mount = lab.mount(server)
    (mount / "file").write_text("text")
    assert owner(server.directory / "file") == USER[:2]
    with fails_with(errno.EACCES):
        (mount / "secret").read_bytes()


@pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])
def test_inode_numbers_are_unique_and_stable_across_nested_file_systems(lab, user):
    server = lab.server(user=user)
    for nested in (lab.tmpfs(server.directory / "one"), lab.tmpfs(server.directory / "two"),
                   lab.disk(server.directory / "three"), lab.disk(server.directory / "four")):
        shutil.rmtree(nested / "lost+found", ignore_errors=True)
        (nested / "inner").mkdir()
        (nested / "inner/file").write_text(nested.name)
    stored = inode_numbers(server.directory)
    assert len(set(stored.values())) < len(stored), "the backing numbers should collide"

    mount = lab.mount(server)
    numbers = inode_numbers(mount.path)
    assert numbers.keys() == stored.keys()
    assert len(set(numbers.values())) == len(numbers)
    assert (mount / "two/inner/file").read_text() == "two"
    assert run(["find", mount]).stderr == ""

    mount.unmount()
    server.restart()
    mount.start()
    for path in sorted(numbers, reverse=True):
        assert (mount / path).lstat().st_ino == numbers[path], path


def test_nested_file_system_keeps_its_own_limits(lab, server, mount):
    lab.tmpfs(server.directory / "small", size="1m")
    (mount / "file").touch()
    found = os.statvfs(mount / "small")
    assert found.f_blocks * found.f_frsize == 1 << 20
    with fails_with(errno.EXDEV):
        os.rename(mount / "file", mount / "small/file")
    with fails_with(errno.EXDEV):
        os.link(mount / "file", mount / "small/file")
    with opened(mount / "small/big") as fd, fails_with(errno.ENOSPC):
        os.posix_fallocate(fd, 0, 2 << 20)


def test_many_clients_are_served_at_once(lab, server):
    def work(number):
        (mounts[number] / str(number)).write_bytes(noise(3 << 20, number))
    mounts = [lab.mount(server) for _ in range(8)]
    with ThreadPoolExecutor(len(mounts)) as pool:
        list(pool.map(work, range(len(mounts))))
    for number in range(len(mounts)):
        assert_same((mounts[number - 1] / str(number)).read_bytes(), noise(3 << 20, number))


@pytest.mark.also_in_guest
def test_server_uses_io_uring_where_it_may(server, request):
    held = read_each(f"/proc/{server.pid}/fd", os.readlink).values()
    assert any("io_uring" in target for target in held) != request.config.option.forbid_io_uring


def test_open_file_writes_again_when_its_export_does(lab):
    server = lab.server(settings={"threads": 1})
    mount = lab.mount(server)
    (server.directory / "file").write_text("old")
    with opened(mount / "file", os.O_RDWR | os.O_DIRECT) as fd:
        server.read_only = True
        server.restart()
        assert os.pread(fd, 3, 0) == b"old"
        with fails_with(errno.EROFS):
            os.truncate(fd, 0)
        server.read_only = False
        server.reload()
        wait_until(lambda: not run(["touch", mount / "new"], check=False).returncode, "the reload")
        os.pwrite(fd, b"new", 0)
    assert (server.directory / "file").read_text() == "new"


@pytest.mark.parametrize("name", ["plaitfs", "plaitfsd"])
def test_program_is_hardened(name):
    headers = run(["readelf", "--wide", "--program-headers", "--dynamic", BUILD / name]).stdout
    assert {"PIE", "NOW"} <= set(re.search(r"\(FLAGS_1\)(.*)", headers)[1].split())
    assert "GNU_RELRO" in headers
    assert re.search(r"GNU_STACK.* RW ", headers)
