"""plaitfs upgrade: a running mount is handed to a new program, and nobody notices."""

import contextlib
import errno
import mmap
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import (BIN, IN_GUEST, USER, assert_same, fails_with, noise, opened, plaitfs, run,
                     wait_until)
from harness.faults import frozen
from harness.load import Load
from harness.program import Program
from harness.ring import Ring
from sharing import (LOCK_KINDS, UNLOCK, Background, can_lock, give_to_user, lock, meanwhile,
                     requests_for, start_waiting)

RW = os.O_RDWR | os.O_CREAT


def upgrade(mount, **options):
    return plaitfs("upgrade", mount, user=mount.user, **options)


def install(programs, source):
    """As a package does: a new file takes the name."""
    shutil.copy(source, programs / "new")
    (programs / "new").rename(programs / "plaitfs")


@pytest.fixture
def programs(lab):
    directory = lab.directory()
    install(directory, BIN / "plaitfs")
    return directory


def test_process_becomes_the_installed_file_and_still_unmounts_on_a_signal(lab, server, programs):
    mount = lab.mount(server, programs=programs)
    before, name = mount.status(), Path(f"/proc/{mount.pid}/cmdline").read_bytes()
    install(programs, BIN / "plaitfs")
    assert not os.path.samefile(f"/proc/{mount.pid}/exe", programs / "plaitfs")
    version = plaitfs("--version").stdout.split()[1]
    assert plaitfs("upgrade").stdout == f"{mount}: upgraded from {version} to {version}\n"
    assert os.path.samefile(f"/proc/{mount.pid}/exe", programs / "plaitfs")
    assert Path(f"/proc/{mount.pid}/cmdline").read_bytes() == name
    assert Path(f"/proc/{mount.pid}/comm").read_text() == "plaitfs\n"
    after = mount.status()
    assert after["session"] == before["session"] and after["upgrades"] == 1
    assert after["version"] == version
    assert f"version {version}" in plaitfs("status").stdout
    mount.signal(signal.SIGTERM)
    assert mount.wait() == 0 and not mount.mounted


@pytest.mark.also_in_guest
def test_users_open_files_mappings_listings_and_directory_serialize_over(lab, server):
    def work(pause):
        os.setgid(USER.gid)
        os.setuid(USER.uid)
        os.chdir(mount / "sub")
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        gone, mapped, stream = (os.open(name, RW) for name in ("gone", "mapped", "stream"))
        os.write(log, b"1\n")
        os.write(gone, b"unlinked")
        os.unlink("gone")
        os.ftruncate(mapped, 8192)
        pages = mmap.mmap(mapped, 0)
        pages[:5] = b"early"
        listing = os.scandir("../many")
        names = [next(listing).name]
        os.write(stream, b"pending")
        pause()
        os.write(log, b"2\n")
        pages[4096:4100] = b"late"
        pages.flush()
        os.close(stream)
        return os.pread(gone, 20, 0), os.getcwd(), names + [entry.name for entry in listing]
    for directory in ("sub", "many"):
        (server.directory / directory).mkdir()
    names = [f"{number:0200}" for number in range(400)]
    for name in names:
        (server.directory / "many" / name).touch()
    give_to_user(server.directory)
    mount = lab.mount(server, user=USER)
    with Program(work) as program:
        program.wait()
        upgrade(mount)
        unlinked, directory, listed = program.finish()
    assert (unlinked, directory, sorted(listed)) == (b"unlinked", f"{mount}/sub", names)
    stored = server.directory / "sub"
    assert (stored / "log").read_text() == "1\n2\n" and (stored / "stream").read_text() == "pending"
    assert (stored / "mapped").read_bytes() == b"early" + bytes(4091) + b"late" + bytes(4092)
    mount.signal(signal.SIGTERM)
    assert mount.wait() == 0 and not mount.mounted


@pytest.mark.parametrize("kind", LOCK_KINDS)
def test_locks_and_their_waiters_serialize_over(lab, kind):
    def hold(pause):
        with opened(mount / "held") as fd:
            lock(fd, kind)
            pause()
            lock(fd, kind, UNLOCK)
            pause()
    server = lab.server(settings={"grace_period": "500ms"})
    mount, other = lab.mount(server), lab.mount(server)
    with (Program(hold) as holder, opened(other / "wanted") as rival,
          opened(mount / "wanted") as wanted, opened(mount / "held") as held):
        holder.wait()
        lock(rival, kind)
        waits = [start_waiting(mount, lock, fd, kind, wait=True) for fd in (wanted, held)]
        upgrade(mount)
        upgrade(mount)
        assert not can_lock(other / "held", kind) and not any(wait.done() for wait in waits)
        lock(rival, kind, UNLOCK)
        waits[0].result()
        server.restart()  # The new program reclaims what the old one took.
        assert not can_lock(other / "held", kind) and not waits[1].done()
        holder.finish()
        waits[1].result()


def test_inherited_waiter_can_be_interrupted(lab, server, mount):
    with opened(server.directory / "file") as fd:
        lock(fd, "flock")
        waiter = lab.spawn(["flock", mount / "file", "true"])
        wait_until(lambda: mount.ops()["lock"], "the waiter to ask")
        upgrade(mount)
        waiter.signal(signal.SIGTERM)
        assert waiter.wait() == -signal.SIGTERM


@pytest.mark.also_in_guest
def test_rings_serialize_over_with_calls_queued_and_files_that_only_they_hold(mount):
    def stream():
        for number in range(10 ** 9):
            data = ring.buffer[:20_000] = noise(20_000, number)
            assert ring.result(ring.write(file, 20_000, 0)) == 20_000
            assert_same(ring.pread(file, 20_000), data)
            if not upgrading.thread.is_alive():
                break
    with Ring(mount.path) as ring:
        file = ring.attach(mount / "file", RW)
        upgrading = Background(lambda: [upgrade(mount) for _ in range(2 if IN_GUEST else 10)])
        stream()
        upgrading.result()
        assert mount.status()["rings"] == 1
    wait_until(lambda: not mount.status()["rings"] and not mount.status()["open_files"], "the end")


def test_settings_and_paths_that_were_changed_serialize_over(lab):
    second_key = lab.directory() / "key"
    plaitfs("keygen", second_key)
    server = lab.server(export={"read_only": "no"}, start=False)
    server.export["key_file"] = [server.key_file, second_key]
    server.start()
    mount = lab.mount(server, paths=server.listen[:1], outage_timeout="300ms", cache="none")
    mount.path_command("add", server.url(1))
    mount.wait_for_states("connected", "connected")
    mount.path_command("disconnect", server.url(0))
    mount.set("policy=min-latency")
    mount.set(f"key_file={second_key}")
    mount.wait_for_states("disconnected", "connected")
    server.export["key_file"] = second_key
    server.restart()
    mount.wait_for_states("disconnected", "connected")
    upgrade(mount)
    mount.wait_for_states("disconnected", "connected")
    assert (mount.status()["policy"], mount.status()["cache"]) == ("min-latency", "none")
    server.stop()
    with fails_with(errno.EIO):
        os.statvfs(mount)


@pytest.mark.parametrize("cache", ["auto", "loose"])
def test_names_stay_cached_and_changes_are_still_heard_of(lab, server, cache):
    def read(name):
        with contextlib.suppress(FileNotFoundError):
            return (mount / name).read_text()

    def view():
        return [read(name) for name in "abc"]
    (server.directory / "a").write_text("old")
    (server.directory / "b").write_text("old")
    mount = lab.mount(server, cache=cache)
    assert view() == view() == ["old", "old", None]
    upgrade(mount)
    assert not requests_for(mount, (mount / "a").stat)
    assert view() == ["old", "old", None]
    (server.directory / "a").write_text("newer")
    (server.directory / "b").rename(server.directory / "c")
    wait_until(lambda: view() == ["newer", None, "old"], "the changes to show", 5)


def test_error_of_a_write_that_was_answered_early_carries_over(lab):
    server = lab.server(directory=lab.tmpfs(size="1g"))
    (server.directory / "filler").write_bytes(bytes(1 << 20))
    mount = lab.mount(server)

    def write(pause):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
        pause()
        os.write(fd, b"text")
        pause()
        with fails_with(errno.ENOSPC):
            os.close(fd)
    with Program(write) as program:
        program.wait()
        run(["mount", "-o", "remount,size=1m", server.directory])
        program.finish()
        upgrade(mount)
        program.finish()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("count", [
    pytest.param(3, marks=pytest.mark.also_in_guest), 100,
    pytest.param(100, marks=[pytest.mark.guest_only, pytest.mark.slow], id="100 over RDMA")])
def test_load_is_done_exactly_once_through_upgrades_in_a_row(lab, server, count):
    def disturb():  # So that invalidations wait for the load's requests.
        with contextlib.suppress(FileNotFoundError):
            (load.stored / "stranger").touch()
            (load.stored / "stranger").stat(), (load.top / "stranger").exists()
            (load.stored / "stranger").unlink()
            os.utime(load.stored / "buffered")
        time.sleep(pause_s)
    pause_s = 0.3 if IN_GUEST else 0.001
    mount = lab.mount(server)
    with Load(mount, pause_s) as load, meanwhile(disturb):
        upgrade(mount)
        mount.wait_for_states("connected", "connected")
        descriptors = mount.descriptors() + 1  # A command's, perhaps.
        for _ in range(count - 1):
            upgrade(mount)
            load.advance(1)
    assert mount.status()["upgrades"] == count
    wait_until(lambda: mount.descriptors() <= descriptors, "no more descriptors than before")


def test_callers_outside_the_mounts_pid_namespace_see_no_error(lab, server):
    mount = lab.mount(server, contained=True)
    with Load(mount) as load:
        for _ in range(20):
            upgrade(mount)
            load.advance()


@pytest.mark.parametrize("damage, complaint", [
    (lambda path: path.unlink(), "cannot open .*No such file"),
    (lambda path: path.chmod(0o644), "cannot run .*Permission denied"),
    (lambda path: path.write_text("rubbish"), "cannot run .*Exec format error"),
    (lambda path: os.truncate(path, 20_000), "cannot take over"),
    (lambda path: shutil.copy("/bin/true", path), "cannot take over: true"),
], ids=["missing", "not executable", "not a program", "cut short", "another program"])
def test_old_program_goes_on_if_the_new_one_is_broken(lab, server, programs, damage, complaint):
    mount = lab.mount(server, programs=programs)
    install(programs, BIN / "plaitfs")
    damage(programs / "plaitfs")
    with Load(mount) as load:
        result = upgrade(mount, check=False)
        assert result.returncode == 1 and f"{mount} goes on with" in result.stderr
        mount.wait_for_log(f"not upgraded: .*{complaint}")
        load.advance()
        install(programs, BIN / "plaitfs")
        upgrade(mount)


@pytest.mark.parametrize("state, complaint", [
    (b"plaitfs state\0\x7f\1", "the state has version 127"),
    (b"plaitfs state\0\2\1\3abc", "the state is damaged"),
    (b"rubbish", "not a mount's state")])
def test_trial_refuses_a_state_that_it_cannot_read(lab, state, complaint):
    (lab.path / "state").write_bytes(state)
    result = run(f"PLAITFS_STATE=trial:3 plaitfs --version 3<{lab.path}/state", check=False)
    assert result.returncode == 1 and complaint in result.stdout


def test_state_of_the_last_release_still_loads():
    """It was saved by a mount with files, a directory, a ring, a lock and a waiter. Its server
    was of that release too, which the trial checks only once the whole state has loaded."""
    run(f"base64 -d {Path(__file__).with_name('state-2')} | gunzip >/run/state")
    result = run("PLAITFS_STATE=trial:3 plaitfs 3</run/state", check=False)
    assert result.returncode == 1 and result.stdout.endswith("upgrade the server first\n")


def test_upgrade_that_would_look_for_libraries_in_the_mount_is_refused(lab, server):
    mount = lab.mount(server, start=False)
    mount.env = {"LD_LIBRARY_PATH": f"{os.environ.get('LD_LIBRARY_PATH', '')}:{mount}/env/lib"}
    mount.start()
    assert "in this very mount" in upgrade(mount, check=False).stderr
    (mount / "file").touch()


def test_old_program_goes_on_if_the_server_does_not_answer(server, mount):
    server.stop()
    result = upgrade(mount, check=False)
    assert result.returncode == 1 and "the server does not answer" in result.stderr
    server.start()
    (mount / "file").touch()
    assert mount.status()["upgrades"] == 0


def test_upgrade_waits_for_a_slow_call_while_others_go_on(lab):
    disk = lab.disk()
    mount = lab.mount(lab.server(directory=disk))
    with frozen(disk):
        slow = start_waiting(mount, os.mkdir, mount / "slow")
        upgrading = Background(upgrade, mount)
        wait_until(lambda: mount.status()["upgrading"], "the upgrade to begin")
        for _ in range(20):
            os.statvfs(mount)
            time.sleep(0.05)
        assert not upgrading.done()
    slow.result()
    upgrading.result()
