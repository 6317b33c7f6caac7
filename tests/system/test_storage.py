"""A server whose storage is cold, full, frozen, failing or missing."""

import errno
import fcntl
import mmap
import os
import struct

import pytest

from harness import USER, assert_same, fails_with, noise, opened, run, wait_until
from harness.faults import frozen
from sharing import Background, requests_for

EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2

SHORT_TRANSFERS = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static ssize_t cut(long call, int fd, const struct iovec *whole, off_t at, int flags)
{
    struct iovec part = {whole->iov_base, whole->iov_len < 1000 ? whole->iov_len : 1000};

    write(2, "cut short\\n", at == 1000 ? 10 : 0);
    return syscall(call, fd, &part, 1, at, 0, flags);
}

ssize_t preadv64v2(int fd, const struct iovec *whole, int count, off_t at, int flags)
{
    return cut(SYS_preadv2, fd, whole, at, flags);
}

ssize_t pwritev64v2(int fd, const struct iovec *whole, int count, off_t at, int flags)
{
    return cut(SYS_pwritev2, fd, whole, at, flags);
}
"""

NEW_NAMES_MOVE_AWAY = """
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int move_away(int result, int directory, const char *name)
{
    if (!result && !strcmp(name, "new"))
        renameat(directory, name, directory, "moved");
    return result;
}

int mkdirat(int directory, const char *name, unsigned mode)
{
    return move_away(syscall(SYS_mkdirat, directory, name, mode), directory, name);
}

int linkat(int from, const char *old, int directory, const char *name, int flags)
{
    return move_away(syscall(SYS_linkat, from, old, directory, name, flags), directory, name);
}
"""

SLOW_TO_GIVE_A_MODE_BACK = """
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int chmod(const char *path, unsigned mode)
{
    usleep(mode == 0444 ? 500000 : 0);
    return syscall(SYS_fchmodat, AT_FDCWD, path, mode);
}
"""

A_MINUTE_ON_DEMAND = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = syscall(SYS_clock_gettime, clock, time);

    if (clock == CLOCK_REALTIME && !access(getenv("LATER"), F_OK))
        time->tv_sec += 60;
    return result;
}
"""


def preloading(lab, source):
    """The environment in which this C code replaces functions of the C library."""
    shim = lab.directory() / "shim.so"
    run(["cc", "-w", "-shared", "-fPIC", "-xc", "-o", shim, "-"], input=source)
    return {"LD_PRELOAD": str(shim),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}


def evict(path, start=0):
    with opened(path) as fd:
        os.fsync(fd)
        os.posix_fadvise(fd, start, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path):
    return int(run(["fincore", "--bytes", "--noheadings", "--output=RES", path]).stdout)


def refusal(server):
    """The one line with which the server fails to start."""
    result = run(server.command(), check=False)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("io_uring", [True, False], ids=["io_uring", "threads"])
def test_file_that_is_partly_cached_is_read_whole(lab, io_uring):
    server = lab.server(directory=lab.disk(), io_uring=io_uring)
    data = noise((8 << 20) + 123)
    with opened(server.directory / "file") as fd:
        for at in range(0, len(data), 4096):
            os.write(fd, data[at:at + 4096])
    evict(server.directory / "file", 20480)
    assert cached_bytes(server.directory / "file") < len(data)
    assert_same((lab.mount(server) / "file").read_bytes(), data)


def test_short_transfers_are_finished(lab):
    server = lab.server(io_uring=False, env=preloading(lab, SHORT_TRANSFERS))
    (lab.mount(server) / "file").write_bytes(noise(300_000))
    mount = lab.mount(server)
    with opened(mount / "file", os.O_WRONLY | os.O_APPEND) as fd:
        assert os.write(fd, noise(3000)) == 3000
    assert_same((mount / "file").read_bytes(), noise(300_000) + noise(3000))
    assert "cut short" in server.log


def test_write_that_only_partly_fits_is_an_error_and_not_a_crash(lab):
    server = lab.server(prefix=["prlimit", f"--fsize={(1 << 20) + 100}"])
    with fails_with(errno.EFBIG):
        (lab.mount(server) / "file").write_bytes(noise(2 << 20))
    assert_same((server.directory / "file").read_bytes(), noise(2 << 20)[:(1 << 20) + 100])


def test_full_disk_takes_writes_again_as_soon_as_a_file_is_removed(lab):
    mount = lab.mount(lab.server(directory=lab.tmpfs(size="4m")))
    for _ in range(3):
        with fails_with(errno.ENOSPC):
            (mount / "big").write_bytes(noise(5 << 20))
        (mount / "big").unlink()
        wait_until(lambda: os.statvfs(mount).f_bavail == os.statvfs(mount).f_blocks, "the space")
    (mount / "file").write_bytes(noise(3 << 20))


def test_clients_cannot_take_the_blocks_reserved_for_root(lab):
    server = lab.server(directory=lab.disk(size="16m"))
    with fails_with(errno.ENOSPC):
        (lab.mount(server) / "big").write_bytes(bytes(20 << 20))
    (server.directory / "local").write_bytes(bytes(400_000))


@pytest.mark.parametrize("io_uring", [True, False], ids=["io_uring", "threads"])
def test_failing_disk_gives_eio_and_the_rest_goes_on(lab, io_uring):
    server = lab.server(io_uring=io_uring)
    disk = lab.disk(server.directory / "disk")
    (disk / "file").write_bytes(noise(1 << 20))
    evict(disk / "file")
    mount = lab.mount(server)
    with opened(mount / "disk/file", os.O_RDWR | os.O_SYNC) as fd:
        with opened(disk, os.O_RDONLY) as top:
            fcntl.ioctl(top, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        for call in (lambda: os.read(fd, 4096), lambda: os.write(fd, b"x"), lambda: os.fsync(fd)):
            with fails_with(errno.EIO):
                call()
    (mount / "elsewhere").write_text("fine")


def test_frozen_disk_holds_up_only_those_who_change_it(lab, server):
    disk = lab.disk(server.directory / "disk")
    (disk / "old").write_text("readable")
    (disk / "removed").write_text("text")
    mount, other = lab.mount(server), lab.mount(server)
    for number in range(40):
        (mount / f"disk/{number}").mkdir()
    removed = open(other / "disk/removed")
    (disk / "removed").unlink()
    with frozen(disk):
        removed.close()  # The server's close is the last, and so waits for the disk.
        writers = [lab.spawn(["mkdir", mount / f"disk/{number}/new"]) for number in range(40)]
        wait_until(lambda: mount.ops()["mkdir"] == 80, "the writers to be stuck")
        assert (other / "disk/old").read_text() == "readable"
        (other / "elsewhere").write_bytes(noise(1 << 20))
        assert all(writer.running for writer in writers)
    assert [writer.wait() for writer in writers] == [0] * 40


@pytest.mark.parametrize("io_uring", [True, False], ids=["io_uring", "threads"])
def test_direct_io_keeps_bulk_data_out_of_the_servers_cache(lab, io_uring):
    server = lab.server(directory=lab.disk(), export={"direct_io": "yes"}, io_uring=io_uring)
    data = noise((8 << 20) + 123)
    (lab.mount(server) / "file").write_bytes(data)
    assert_same((lab.mount(server) / "file").read_bytes(), data)
    assert cached_bytes(server.directory / "file") < len(data) / 4
    assert_same((server.directory / "file").read_bytes(), data)


@pytest.mark.parametrize("damage, words", [
    (lambda good: b"", "damaged"),
    (lambda good: good[:40], "damaged"),
    (lambda good: good + b"\n", "damaged"),
    (lambda good: good[:30] + bytes([good[30] ^ 1]) + good[31:], "damaged"),
    (lambda good: good[:8] + b"\x02" + good[9:], "upgrade"),
], ids=["empty", "cut", "longer", "flipped", "newer"])
def test_damaged_state_is_refused_and_left_as_it_is(server, damage, words):
    server.stop()
    identity = server.state_dir / "identity"
    damaged = damage(identity.read_bytes())
    identity.write_bytes(damaged)
    line = refusal(server)
    assert str(identity) in line and words in line
    assert identity.read_bytes() == damaged
    identity.unlink()
    server.start()


def test_second_server_on_one_state_directory_is_refused(lab, server, mount):
    second = lab.server(start=False)
    second.state_dir = server.state_dir
    assert "in use by another plaitfsd" in refusal(second)
    (mount / "file").write_text("the first goes on")


def test_export_whose_disk_is_not_mounted_is_refused(lab):
    server = lab.server(start=False, export={"require_mountpoint": "yes"})
    assert "require_mountpoint" in refusal(server)
    lab.tmpfs(server.directory)
    server.start()


def test_nested_file_system_can_be_unmounted_soon_after_use(lab, server, mount):
    nested = lab.tmpfs(server.directory / "nested")
    (mount / "nested/file").write_text("text")
    wait_until(lambda: run(["umount", nested], check=False).returncode == 0, "it to be let go")


@pytest.mark.parametrize("missing, words", [(["fanotify_init"], "with inotify"),
                                            (["fanotify_init", "inotify_init1"], "cache for 1 s")])
def test_local_changes_show_without_fanotify(lab, missing, words):
    source = "".join(f"int {name}() {{ return -1; }}" for name in missing)
    server = lab.server(env=preloading(lab, source))
    assert words in server.log
    mount = lab.mount(server)
    (mount / "dir").mkdir()
    (mount / "dir/file").write_text("text")
    assert os.listdir(mount / "dir") == ["file"] and (mount / "dir/file").stat().st_size == 4
    os.truncate(server.directory / "dir/file", 9)
    wait_until(lambda: (mount / "dir/file").stat().st_size == 9, "the new size")
    os.rename(server.directory / "dir/file", server.directory / "dir/moved")
    wait_until(lambda: os.listdir(mount / "dir") == ["moved"], "the new name")


def test_file_on_an_overlay_is_the_same_file_once_copied_up(lab):
    lower, upper, work, merged = (lab.directory() for _ in range(4))
    (lower / "dir").mkdir()
    (lower / "dir/file").write_text("lower")
    run(["mount", "-t", "overlay", "overlay", merged,
         "-o", f"lowerdir={lower},upperdir={upper},workdir={work}"])
    mount = lab.mount(lab.server(directory=merged), cache="none")
    before = (mount / "dir/file").stat().st_ino
    with opened(mount / "dir/file", os.O_WRONLY) as fd:
        os.write(fd, b"upper")
        os.fchmod(fd, 0o600)
        assert os.fstat(fd).st_ino == (mount / "dir/file").stat().st_ino == before
    assert (upper / "dir/file").read_text() == "upper"


def test_change_shows_through_an_export_that_holds_the_writers_file_system(lab):
    server = lab.server(start=False, config=(
        "[server]\n{listen}state_dir = {state_dir}\n"
        "[export data]\ndirectory = {directory}\nkey_file = {key_file}\n"
        "[export inner]\ndirectory = {directory}/inner\nkey_file = {key_file}\nroot_squash = no\n"))
    (lab.tmpfs(server.directory / "inner") / "file").touch()
    server.start()
    reader, writer = lab.mount(server), lab.mount(server, source="store:/inner", cache="none")
    assert (reader / "inner/file").stat().st_size == 0
    (writer / "file").write_text("text")
    wait_until(lambda: (reader / "inner/file").stat().st_size == 4, "the new size")


def test_secrets_inside_an_export_are_pointed_out(lab, server):
    assert "inside the export" not in server.log
    careless = lab.server(directory=lab.path)
    for secret in (careless.state_dir, careless.key_file):
        assert f"{secret} is inside the export" in careless.log


def test_append_only_file_refuses_a_write_at_an_offset(lab):
    server = lab.server(directory=lab.disk())
    (server.directory / "log").write_text("one ")
    run(["chattr", "+a", server.directory / "log"])
    with fails_with(errno.EPERM):
        with opened(lab.mount(server) / "log", os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, b"two")
            fcntl.fcntl(fd, fcntl.F_SETFL, 0)
            os.pwrite(fd, b"ONE", 0)
    assert (server.directory / "log").read_text() == "one two"


def test_name_that_is_moved_away_as_it_is_made_is_not_said_to_be_missing(lab):
    server = lab.server(env=preloading(lab, NEW_NAMES_MOVE_AWAY))
    mount = lab.mount(server, cache="none")
    (mount / "file").touch()
    os.link(mount / "file", mount / "new")
    (server.directory / "moved").unlink()
    (mount / "dir").mkdir()
    with fails_with(errno.EIO):
        (mount / "dir/new").mkdir()
    assert (server.directory / "dir/moved").is_dir()


def test_chmod_is_not_undone_by_a_server_that_widens_the_mode_briefly(lab):
    server = lab.server(user=USER, env=preloading(lab, SLOW_TO_GIVE_A_MODE_BACK))
    mount, other, stored = lab.mount(server), lab.mount(server), server.directory / "file"
    with open(os.open(mount / "file", os.O_RDWR | os.O_CREAT, 0o444)) as file:
        locking = Background(fcntl.flock, file, fcntl.LOCK_EX)  # It opens the file again.
        wait_until(lambda: stored.stat().st_mode & 0o200 or locking.done(), "the wider mode")
        (other / "file").chmod(0o400)
        locking.result()
    assert stored.stat().st_mode & 0o777 == 0o400


def test_store_that_leaves_no_trace_is_read_within_a_minute(lab):
    later = lab.directory() / "later"
    server = lab.server(env={**preloading(lab, A_MINUTE_ON_DEMAND), "LATER": str(later)})
    (server.directory / "file").write_bytes(bytes(100_000))
    mount = lab.mount(server)
    with opened(server.directory / "file") as fd, mmap.mmap(fd, 0) as mapped:
        mapped[:3] = b"one"
        wait_until(lambda: not requests_for(mount, (mount / "file").read_bytes)["read"],
                   "a read from the cache")
        mapped[:3] = b"two"
        later.touch()
        assert (mount / "file").read_bytes()[:3] == b"two"
        later.unlink()
