"""The server stops, crashes or reboots under its clients."""

import errno
import os
import uuid

import pytest

from harness import USER, fails_with, kernel, noise, wait_until
from harness.load import Load
from harness.program import Program

BOOT_ID = "/proc/sys/kernel/random/boot_id"
users = pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])


@users
def test_load_sees_no_error_across_clean_restarts(lab, user):
    server = lab.server(user=user)
    with Load(lab.mount(server)) as load:
        for _ in range(3):
            server.restart()
            load.advance(10)


@users
def test_crash_loses_nothing_acknowledged_and_repeats_nothing(lab, lanes, user):
    crashes = 3
    server = lab.server(user=user)
    with Load(lab.mount(server), crashes=True) as load:
        for _ in range(crashes):
            server.restart(kill=True)
            load.advance(10)
    assert load.unknown <= crashes * 5  # Only five workers make calls that cannot run again.


@pytest.mark.guest_only
def test_load_survives_a_restart_and_a_crash_over_rdma(server, mount):
    with Load(mount, pause_s=0.3, crashes=True) as load:
        for kill in (False, True):
            server.restart(kill)
            load.advance()


@users
@pytest.mark.parametrize("kill", [False, True], ids=["term", "kill"])
def test_open_files_and_working_directories_survive_a_restart(lab, kill, user):
    def work(pause):
        os.makedirs(mount / "a/b")
        os.chdir(mount / "a/b")
        read_only = os.open("object", os.O_RDWR | os.O_CREAT, 0o444)
        os.write(read_only, b"before ")
        moved = os.open("old", os.O_RDWR | os.O_CREAT)
        os.rename("old", "../new")
        for number in range(300):
            os.mknod(f"{number:0100}")
        listing = os.scandir()
        names = {next(listing).name}
        os.fsync(read_only)
        pause()
        os.write(read_only, b"after")
        os.write(moved, b"moved")
        assert len(names | {entry.name for entry in listing}) == 301
        os.mkdir("made")
        assert os.getcwd() == str(mount / "a/b")
        os.close(read_only)
        os.close(moved)
    server = lab.server(user=user)
    mount = lab.mount(server)
    with Program(work) as program:
        program.wait()
        server.restart(kill)
        program.finish()
    assert (server.directory / "a/b/object").read_bytes() == b"before after"
    assert (server.directory / "a/new").read_bytes() == b"moved"
    assert (server.directory / "a/b/made").is_dir()


def test_write_made_while_the_server_is_down_arrives(server, mount):
    def write(pause):
        pause()
        (mount / "file").write_bytes(noise(3 << 20))
    with Program(write) as program:
        program.wait()
        server.stop()
        program.go_on()
        server.start()
        program.wait()
    assert (server.directory / "file").read_bytes() == noise(3 << 20)


def test_file_unlinked_while_open_is_an_error_after_a_restart(server, mount):
    def work(pause):
        fd = os.open(mount / "file", os.O_RDWR | os.O_CREAT)
        os.unlink(mount / "file")
        pause()
        with fails_with(errno.ESTALE, errno.EIO):
            os.write(fd, b"to nowhere")
            os.fsync(fd)
    with Program(work) as program:
        program.wait()
        server.restart()
        program.finish()


def reboot(lab, server):
    """Kill the server, and start it as if on a machine that has just booted."""
    boot_id = lab.directory() / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    server.kill()
    kernel.mount(boot_id, BOOT_ID, None, flags=kernel.MS_BIND)  # In the sandbox alone.
    try:
        server.start()
    finally:
        kernel.call("umount2", BOOT_ID, 0)


def write_and_sync(fd):
    os.write(fd, b"more")
    os.fsync(fd)


@pytest.mark.parametrize("next_call", [write_and_sync, os.fsync, os.close])
def test_reboot_is_reported_to_files_with_unsynced_writes_alone(lab, server, mount, next_call):
    def work(pause):
        unsynced, synced = (os.open(mount / name, os.O_WRONLY | os.O_CREAT) for name in "ab")
        os.write(unsynced, b"at risk")
        write_and_sync(synced)
        pause()
        with fails_with(errno.EIO):
            next_call(unsynced)
        next_call(synced)
    with Program(work) as program:
        program.wait()
        wait_until((server.directory / "a").read_bytes, "the write to arrive")
        os.statvfs(mount)
        wait_until(lambda: not any(path["inflight"] for path in mount.paths()), "its reply")
        reboot(lab, server)
        wait_until(lambda: all(path["reconnects"] for path in mount.paths()), "the reconnects")
        program.finish()
    (mount / "a").write_bytes(b"written again")


def test_changed_queue_depth_halts_paths_until_a_manual_reconnect(lab):
    server = lab.server(queue_depth=32)
    mount = lab.mount(server)
    with Load(mount) as load:
        server.queue_depth = 8
        server.restart()
        mount.wait_for_states("halted", "halted")
        assert all("from 32 to 8" in path["reason"] for path in mount.paths())

        server.queue_depth = 32
        server.restart()
        fresh = lab.mount(server)
        assert fresh.states() == ["connected"] * 2 and mount.states() == ["halted"] * 2
        fresh.unmount()

        server.queue_depth = 8
        server.restart()
        for url in server.listen:
            mount.path_command("reconnect", url)
        mount.wait_for_states("connected", "connected")
        assert mount.status()["queue_depth"] == 8
        load.advance(10)
    assert mount.log.count("halted") == 2
