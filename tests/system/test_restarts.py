"""The server stops, crashes or reboots under its clients."""

import errno
import fcntl
import json
import os
import shutil
import uuid
from pathlib import Path

import pytest

from harness import USER, fails_with, kernel, noise, plaitfs, run, wait_until
from harness.faults import lose_replies
from harness.load import Load
from harness.program import Program
from sharing import can_lock, give_to_user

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


def reboot(lab, server, planned=False):
    """Stop or kill the server, and start it as if on a machine that has just booted."""
    boot_id = lab.directory() / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    caches = [line.split()[-1] for line in Path(f"/proc/{server.pid}/maps").read_text().splitlines()
              if "/dev/shm/plaitfsd-" in line]
    server.stop() if planned else server.kill()
    shutil.rmtree(Path(caches[0]).parent)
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


def test_planned_reboot_keeps_open_files_locks_and_exactly_once(lab, rails):
    def work(pause):
        log = os.open(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        fcntl.flock(log, fcntl.LOCK_EX)
        for line in (b"1\n", b"2\n", b"3\n"):
            os.write(log, line)
            pause()
        os.close(log)
    server = lab.server(settings={"grace_period": "1s"})
    mount = lab.mount(server)
    with Program(work) as program:
        program.wait()
        for rail in rails:
            lose_replies(rail)
        program.go_on()
        wait_until(lambda: (server.directory / "log").read_text() == "1\n2\n", "the append to run")
        reboot(lab, server, planned=True)
        for rail in rails:
            rail.mend()
        program.wait(30)
        server.restart(kill=True)  # It is still the same boot, to clients.
        program.finish()
        assert not can_lock(server.directory / "log", "flock")
        program.finish()
    assert (server.directory / "log").read_text() == "1\n2\n3\n"


def program_that_loses_a_write(mount):
    """It opens, writes, and expects EIO from fsync, with a pause between each."""
    def work(pause):
        fd = os.open(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        pause()
        os.write(fd, b"at risk")
        pause()
        with fails_with(errno.EIO):
            os.fsync(fd)
    return Program(work)


def test_power_cut_after_a_planned_reboot_is_still_reported(lab, server, mount):
    with program_that_loses_a_write(mount) as program:
        program.wait()
        reboot(lab, server, planned=True)
        program.finish()
        reboot(lab, server)
        program.finish()


def test_backup_of_a_clean_stop_does_not_hide_a_power_cut(lab, server, mount):
    with program_that_loses_a_write(mount) as program:
        program.wait()
        server.stop()
        shutil.copytree(server.state_dir, lab.path / "backup")
        server.start()
        program.finish()
        server.state_dir = lab.path / "backup"
        reboot(lab, server)
        program.finish()


def plain(lab):
    server = lab.server()
    return server, server.directory


def nested(lab):
    server = lab.server()
    return server, lab.tmpfs(server.directory / "inner")


def on_overlay(lab):
    lower, upper, work, merged = (lab.directory() for _ in range(4))
    run(["mount", "-t", "overlay", "overlay", merged,
         "-o", f"lowerdir={lower},upperdir={upper},workdir={work}"])
    return lab.server(directory=merged), merged


def of_a_user(lab):
    server = lab.server(user=USER)
    return server, server.directory


@pytest.mark.parametrize("how", ["stopped", "renamed while stopped", "killed"])
@pytest.mark.parametrize("make", [nested, on_overlay, of_a_user])
def test_rotated_log_survives_a_restart(lab, make, how):
    def work(pause):
        fd = os.open(mounted / "logs/log", os.O_WRONLY | os.O_APPEND)
        os.write(fd, b"1\n")
        pause()
        os.write(fd, b"2\n")
        os.close(fd)

    def rotate():
        (top / "logs/log").rename(rotated)
        (top / "logs/log").touch()
    server, top = make(lab)
    for name in ("logs", "old/year"):
        (top / name).mkdir(parents=True)
    (top / "logs/log").touch()
    give_to_user(top)
    mounted = lab.mount(server) / top.relative_to(server.directory)
    rotated = top / ("logs/log.1" if how == "renamed while stopped" else "old/year/log")
    with Program(work) as program:
        program.wait()
        if how != "renamed while stopped":
            rotate()
            wait_until(lambda: not (mounted / "logs/log").stat().st_size, "the new log to show")
        server.kill() if how == "killed" else server.stop()
        if how == "renamed while stopped":
            rotate()
        elif how == "stopped":  # So that a user's server has only its record to go by.
            (top / "old").chmod(0o111)
        server.start()
        program.finish()
    assert (rotated.read_text(), (top / "logs/log").read_text()) == ("1\n2\n", "")


@pytest.mark.parametrize("make", [plain, nested, on_overlay, of_a_user])
def test_unlinked_file_survives_a_restart_in_systemds_descriptor_store(lab, make):
    def work(pause):
        fd = os.open(mounted / "file", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"before ")
        os.unlink(mounted / "file")
        pause()
        os.write(fd, b"after")
        assert os.pread(fd, 20, 0) == b"before after"
        os.fsync(fd)
    server, top = make(lab)
    mounted = lab.mount(server, cache="none") / top.relative_to(server.directory)
    with Program(work) as program:
        program.wait()
        for _ in range(2):
            server.restart_as_systemd_does()
            os.statvfs(mounted)
            wait_until(lambda: json.loads(plaitfs("clients", "--json").stdout)[0]["open_files"],
                       "the file to be reclaimed")
        program.finish()


def test_server_that_lost_its_state_is_named_with_the_cure(lab, server, mount):
    server.stop()
    server.state_dir.rename(lab.path / "backup")
    server.start()
    wait_until(lambda: "lost its state_dir" in mount.status()["problem"], "the cause to be named")
    assert "Unusable: " in plaitfs("status").stdout and "mount again" in mount.log
    assert "\nplaitfs_usable{" in (metrics := plaitfs("metrics").stdout)
    assert metrics.split("\nplaitfs_usable{")[1].split("\n")[0].endswith(" 0")
    server.stop()
    shutil.rmtree(server.state_dir)
    (lab.path / "backup").rename(server.state_dir)
    server.start()
    wait_until(lambda: not mount.status()["problem"], "the cure to work")
    (mount / "file").touch()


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
