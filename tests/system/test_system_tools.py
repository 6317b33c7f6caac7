"""What containers, backups and system tools do to a file system, and a local disk allows."""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import struct
import time

import pytest

import sharing
from harness import (BIN, USER, acting_as, fails_with, kernel, noise, opened, plaitfs, run,
                     wait_until)
from harness.program import Program

pair_lab, pair = sharing.pair_lab, sharing.pair

AT_FDCWD = -100
AT_SYMLINK_FOLLOW = 0x400
PAST_SHORT_GRANTS = 1.5


def test_program_that_was_just_copied_in_runs_on_the_server(pair):
    """Each time, the mount's next call comes after the release, and one more after its end."""
    for turn in range(20):
        shutil.copy("/bin/true", pair.a / f"program{turn}")
        time.sleep(0.02)
        wait_until(lambda: not pair.mount_a.status()["running"])
        run([pair.stored / f"program{turn}"])


@pytest.mark.parametrize("cache", ["auto", "loose"])
def test_running_program_cannot_be_overwritten_from_another_machine(lab, server, mount, cache):
    other = lab.mount(server, cache=cache)
    shutil.copy("/bin/sleep", mount / "program")
    (other / "program").read_bytes()
    job = lab.spawn([other / "program", "100"])
    for has_restarted in (False, True):
        for call in [lambda: shutil.copy("/bin/true", mount / "program"),
                     lambda: os.truncate(mount / "program", 0)]:
            with fails_with(errno.ETXTBSY):
                call()
        if not has_restarted:
            server.restart()
            wait_until(lambda: other.ops()["reclaim"] and not other.status()["running"])
    assert job.running
    job.kill()
    shutil.copy("/bin/true", mount / "program")


@pytest.mark.parametrize("remover", ["a", "b", "stored"])
def test_removed_fifo_and_directory_have_no_links(pair, remover):
    os.mkfifo(pair.a / "fifo")
    (pair.a / "dir").mkdir()
    with opened(pair.a / "fifo", os.O_RDWR) as fifo, opened(pair.a / "dir", os.O_PATH) as directory:
        (getattr(pair, remover) / "fifo").unlink()
        (getattr(pair, remover) / "dir").rmdir()
        time.sleep(PAST_SHORT_GRANTS)
        assert not (pair.a / "fifo").exists() and not (pair.a / "dir").exists()
        assert os.fstat(fifo).st_nlink == os.fstat(directory).st_nlink == 0


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_bound_file_outlives_its_name_and_is_freed_with_the_bind(lab, size):
    def free_blocks():
        return os.statvfs(server.directory).f_bfree
    server = lab.server(directory=lab.tmpfs())
    mount, bound, old = lab.mount(server), lab.directory() / "bound", b"a" * size
    before = free_blocks()
    (mount / "config").write_bytes(old)
    bound.touch()
    run(["mount", "--bind", mount / "config", bound])
    run(["sed", "-i", "d", mount / "config"])
    os.statvfs(mount)
    time.sleep(PAST_SHORT_GRANTS)
    plaitfs("upgrade", mount)
    assert bound.read_bytes() == old and bound.stat().st_nlink == 0
    run(["umount", bound])
    wait_until(lambda: free_blocks() == before, "its room to come back")


def test_removing_files_asks_the_server_to_hold_none(mount):
    for number in range(50):
        (mount / str(number)).touch()
    wait_until(lambda: not mount.status()["open_files"])
    with sharing.bystanders.resting():
        for number in range(50):
            (mount / str(number)).unlink()
        wait_until(lambda: mount.status()["nodes"] == 1)
    assert not mount.ops()["hold"]


def entries(fd, size=32768):
    """Yield each name with its inode number and the offset that follows it."""
    buffer = ctypes.create_string_buffer(size)
    while length := kernel.call("getdents64", fd, buffer, size):
        data, at = buffer.raw[:length], 0
        while at < length:
            ino, offset, step = struct.unpack_from("QqH", data, at)
            yield data[at + 19:at + step].split(b"\0")[0], ino, offset
            at += step


@pytest.mark.parametrize("cache", ["auto", "none"])
def test_listing_fits_a_32_bit_program_and_its_offsets_last(lab, cache):
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server, cache=cache)
    for number in range(3000):
        (server.directory / str(number)).touch()
    with opened(mount.path, os.O_RDONLY) as fd:
        listed = list(entries(fd))
        assert len({name for name, _, _ in listed}) == len(listed) == 3003
        assert max(max(ino, offset) for _, ino, offset in listed) < 1 << 31
        plaitfs("upgrade", mount)
        (mount / listed[5][0].decode()).unlink()
        for index in (2900, 17, 1500, 3002):
            os.lseek(fd, listed[index][2], os.SEEK_SET)
            assert list(entries(fd, 1000)) == listed[index + 1:]


def test_every_generic_option_is_accepted(lab, server):
    (server.directory / "link").symlink_to("/")
    mount = lab.mount(server, options="nosymfollow,iversion,noiversion,nomand,mand,silent,loud,"
                      "nodiratime,lazytime,strictatime,nousers,X-mount.mkdir")
    assert {"nosymfollow", "nodiratime"} <= set(mount.entry.options)
    with fails_with(errno.ELOOP):
        os.listdir(mount / "link")


@pytest.mark.parametrize("route", ["mount.fuse", "mount.plaitfs"])
def test_remount_read_only_and_back(mount, route):
    def remount(options):
        return run([route, mount.source, mount, "-o", f"remount,{options}", "-t", "fuse.plaitfs"],
                   env={"PATH": f"{BIN}:/sbin"}, check=False)
    with opened(mount / "file"):
        assert "open for writing" in remount("ro").stderr
    assert remount("ro").returncode == 0
    with fails_with(errno.EROFS):
        (mount / "file").write_text("text")
    assert mount.status()["read_only"]
    assert remount("rw,noexec").returncode == 0
    (mount / "file").write_text("text")
    assert {"rw", "noexec", "nosuid", "nodev"} <= set(mount.entry.options)
    assert not mount.status()["read_only"]


def test_static_mount_stays_read_only(lab, server):
    mount = lab.mount(server, cache="static")
    result = run([BIN / "mount.plaitfs", mount.source, mount, "-o", "remount,rw"], check=False)
    assert "cache=static" in result.stderr and "ro" in mount.entry.options


def handle_of(path):
    handle = ctypes.create_string_buffer(struct.pack("Ii", 128, 0), 136)
    kernel.call("name_to_handle_at", AT_FDCWD, path, handle, ctypes.byref(ctypes.c_int()), 0)
    return handle


@contextlib.contextmanager
def opened_by_handle(mount, handle):
    with opened(mount.path, os.O_RDONLY) as top:
        fd = kernel.call("open_by_handle_at", top, handle, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def forget_everything(mount):
    """A remount has the kernel drop the unused names of this mount alone."""
    def has_forgotten():
        run([BIN / "mount.plaitfs", mount.source, mount, "-o", "remount"])
        return mount.status()["nodes"] == 1
    wait_until(has_forgotten, "the kernel to forget")


def test_file_handles_outlive_the_kernels_cache(lab):
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server)
    (mount / "a/b/c").mkdir(parents=True)
    for name in ("file", "gone", "gone elsewhere"):
        (mount / "a/b" / name).write_text(name)
    handles = {name: handle_of(mount / "a/b" / name) for name in os.listdir(mount / "a/b")}
    (mount / "a/b/gone").unlink()
    with sharing.bystanders.resting():
        forget_everything(mount)
        (server.directory / "a/b/gone elsewhere").unlink()
        (server.directory / "a/b").rename(server.directory / "moved")
        plaitfs("upgrade", mount)
        with opened_by_handle(mount, handles["file"]) as fd:
            assert os.read(fd, 100) == b"file"
        with opened_by_handle(mount, handles["c"]) as fd:
            assert os.readlink(f"/proc/self/fd/{fd}") == str(mount / "moved/c")
        for name in ("gone", "gone elsewhere"):
            with fails_with(errno.ESTALE), opened_by_handle(mount, handles[name]):
                pass
        forget_everything(mount)
    assert handle_of(mount / "moved/file").raw == handles["file"].raw


@pytest.mark.also_in_guest
def test_temporary_file_has_no_name_until_it_is_linked(pair):
    def link(fd, name):
        kernel.call("linkat", AT_FDCWD, f"/proc/self/fd/{fd}", AT_FDCWD, pair.a / name,
                    AT_SYMLINK_FOLLOW)
    os.chown(pair.stored, USER.uid, USER.gid)
    with acting_as(USER), opened(pair.a, os.O_RDWR | os.O_TMPFILE, 0o640) as fd:
        os.write(fd, b"text")
        assert os.fstat(fd).st_nlink == 0 and not os.listdir(pair.stored)
        link(fd, "file")
        assert os.fstat(fd).st_nlink == 1
    assert (pair.b / "file").read_text() == "text"
    assert (pair.stored / "file").stat()[:1] == (0o100640,)
    assert (pair.stored / "file").stat().st_uid == USER.uid
    with opened(pair.a, os.O_RDWR | os.O_TMPFILE | os.O_EXCL) as fd, fails_with(errno.ENOENT):
        link(fd, "other")


def test_birth_time_is_the_servers(lab):
    def birth(path):
        return run(["stat", "-c", "%.9W", path]).stdout
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server)
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 6):
        pytest.skip("FUSE has birth times from Linux 6.6 on")
    (server.directory / "file").touch()
    assert birth(mount / "file") == birth(server.directory / "file") != "0.000000000\n"


def test_deadlock_between_processes_is_refused(mount):
    def hold_then_want(held, wanted):
        def work(pause):
            files = {name: os.open(mount / name, os.O_RDWR | os.O_CREAT) for name in (held, wanted)}
            fcntl.lockf(files[held], fcntl.LOCK_EX)
            pause()
            try:
                fcntl.lockf(files[wanted], fcntl.LOCK_EX)
            except OSError as error:
                return error.errno
            return 0
        return Program(work)
    with hold_then_want("a", "b") as one, hold_then_want("b", "c") as two, \
            hold_then_want("c", "a") as three:
        for program in (one, two, three):
            program.wait()
        for program in (one, two, three):
            program.go_on()
        assert sorted(program.wait() for program in (one, two, three)) == [0, 0, errno.EDEADLK]


@pytest.mark.parametrize("renamer", ["b", "stored"])
def test_getcwd_follows_a_rename_by_another_machine(lab, renamer):
    server = lab.server(export={"root_squash": "yes"})
    mount = lab.mount(server)
    top = lab.mount(server).path if renamer == "b" else server.directory
    os.chown(server.directory, USER.uid, USER.gid)
    run("umask 077; mkdir -p home/run/output archive", user=USER, cwd=server.directory)
    job = lab.spawn(["sh", "-c", f"cd {mount}/home/run/output; echo ready; exec sleep 100"],
                    user=USER)
    job.wait_for_log("ready")
    with acting_as(USER):
        (top / "home/run").rename(top / "archive/first")
        wait_until(lambda: not (mount / "home/run").exists())
    wait_until(lambda: os.readlink(f"/proc/{job.pid}/cwd") == str(mount / "archive/first/output"),
               "the working directory to have its new name")
    job.kill()


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_getcwd_follows_a_rename_after_a_long_idle_time(lab, server, mount):
    (server.directory / "home/run").mkdir(parents=True)
    with sharing.bystanders.resting():
        job = lab.spawn(["sh", "-c", f"cd {mount}/home/run; exec sleep 300"])
        time.sleep(160)
        (server.directory / "home/run").rename(server.directory / "done")
        wait_until(lambda: os.readlink(f"/proc/{job.pid}/cwd") == str(mount / "done"), timeout=1)
    job.kill()


def test_copy_shares_blocks_where_the_servers_disk_can(lab):
    def used():
        run(["sync", "-f", disk])
        return shutil.disk_usage(disk).used
    disk, image, data = lab.directory(), lab.path / "image", noise(32 << 20)
    run(f"truncate -s 400M {image}; mkfs.xfs -q {image}")
    if run(["mount", "-o", "loop", image, disk], check=False).returncode:
        pytest.skip("this kernel has no XFS")
    mount = lab.mount(lab.server(directory=disk))
    (disk / "file").write_bytes(data)
    before = used()
    run(["cp", mount / "file", mount / "copy"])
    assert (disk / "copy").read_bytes() == data
    assert used() - before < len(data) / 8


def test_write_past_the_largest_file_size_fails_at_once(lab):
    mount = lab.mount(lab.server(directory=lab.disk()))
    with opened(mount / "file") as fd:
        with fails_with(errno.EFBIG):
            os.pwrite(fd, b"x", 1 << 50)
        assert os.fstat(fd).st_size == 0
