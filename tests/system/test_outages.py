"""What programs see while no path is up, and what the server does with a client that is gone."""

import errno
import fcntl
import os
import signal
import time
from pathlib import Path

import pytest

from harness import USER, fails_with, kernel, opened, plaitfs, read_each, run, wait_until
from harness.faults import frozen
from harness.load import Load
from harness.program import Program
from sharing import LOCK_KINDS, can_lock, give_to_user, lock, requests_for


def begin_outage(mount, rails):
    for rail in rails:
        rail.reset()
    mount.wait_for_states("reconnecting", "reconnecting")


def end_outage(rails):
    for rail in rails:
        rail.mend()


def wait_until_blocked(program):
    """Wait until the program's call has gone to the mount."""
    def blocked():
        assert not program.has_news(), program.wait()
        with open(f"/proc/{program.process.pid}/wchan") as wchan:
            return any(map(wchan.read().__contains__, ("fuse", "request_wait_answer")))
    wait_until(blocked, "the program to wait in the mount")


def is_locked(path):
    with opened(path) as fd:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_load_waits_out_an_outage_and_goes_on(mount, rails, lanes):
    with Load(mount) as load:
        for _ in range(2):
            begin_outage(mount, rails)
            assert all(path["reason"] for path in mount.paths())
            end_outage(rails)
            load.advance()


def test_more_waiters_than_slots_all_go_on(lab, rails):
    server = lab.server(queue_depth=2)
    mount = lab.mount(server, lanes=1)
    for number in range(10):
        (mount / str(number)).mkdir()
    begin_outage(mount, rails)
    jobs = [lab.spawn(["mkdir", mount / f"{number}/made"]) for number in range(10)]
    assert not jobs[-1].ends_within(0.2)
    end_outage(rails)
    assert [job.wait() for job in jobs] == [0] * 10
    assert len(list(server.directory.glob("*/made"))) == 10


def test_outage_timeout_fails_calls_with_eio_until_the_outage_ends(lab, server, rails):
    mount = lab.mount(server, outage_timeout="1s")
    start = time.monotonic()
    begin_outage(mount, rails)
    with fails_with(errno.EIO):
        os.mkdir(mount / "during")
    assert time.monotonic() - start >= 0.7
    end_outage(rails)
    mount.wait_for_states("connected", "connected")
    os.mkdir(mount / "after")
    assert os.listdir(server.directory) == ["after"]


def test_write_given_up_in_an_outage_is_reported(lab, server, rails):
    def write(pause):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
        pause()
        with fails_with(errno.EIO):
            os.write(fd, b"never stored")
            os.close(fd)
    mount = lab.mount(server, outage_timeout="500ms")
    with Program(write) as program:
        program.wait()
        begin_outage(mount, rails)
        program.finish()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
@pytest.mark.parametrize("call", ["mkdir", "stat", "read", "direct read", "append"])
def test_waiting_process_can_be_killed(server, mount, rails, call, number):
    def wait_in_mount(pause):
        flags = {"direct read": os.O_DIRECT, "append": os.O_WRONLY | os.O_APPEND}.get(call, 0)
        fd = os.open(mount / "file", flags)
        pause()
        {"mkdir": lambda: os.mkdir(mount / "new"), "stat": lambda: os.stat(mount / "other"),
         "append": lambda: os.write(fd, b"more")}.get(call, lambda: os.pread(fd, 4096, 1 << 20))()
    (server.directory / "file").write_bytes(bytes(2 << 20))
    with Program(wait_in_mount) as program:
        program.wait()
        begin_outage(mount, rails)
        program.go_on()
        assert not program.has_news(0.1)
        os.kill(program.process.pid, number)
        program.process.join(10)
        assert program.process.exitcode == -number
    end_outage(rails)
    assert (mount / "file").read_bytes()[:4096] == bytes(4096)


def test_handled_signal_does_not_fail_a_waiting_call(server, mount, rails):
    def make(pause):
        signal.signal(signal.SIGUSR1, lambda *_: None)
        pause()
        os.mkdir(mount / "made")
    with Program(make) as program:
        program.wait()
        begin_outage(mount, rails)
        program.go_on()
        wait_until_blocked(program)
        os.kill(program.process.pid, signal.SIGUSR1)
        assert not program.has_news(0.5)
        end_outage(rails)
        program.wait()
    assert (server.directory / "made").is_dir()


@pytest.mark.parametrize("fault", ["cut", "reset"])
def test_forced_unmount_frees_waiters_and_ends_the_client(mount, rails, fault):
    def write(pause):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
        pause()
        with fails_with(errno.ECONNABORTED, errno.ENOTCONN, errno.EIO):
            os.write(fd, bytes(100_000))
            os.fsync(fd)
    with Program(write) as program:
        program.wait()
        for rail in rails:
            getattr(rail, fault)()
        program.go_on()
        wait_until(lambda: mount.status()["pending_write_bytes"] == 100_000, "the write to return")
        wait_until_blocked(program)
        # The kernel frees the waiter, but refuses to detach a mount until its files are closed.
        run(["umount", "-f", mount], check=False, timeout=10)
        program.wait()
    if mount.mounted:
        run(["umount", "-f", mount], timeout=10)
    assert not mount.mounted
    assert mount.wait() == 1
    assert "100000 written bytes that the server has not confirmed" in mount.log


def test_idle_mount_is_unmounted_by_force_during_an_outage(mount, rails):
    begin_outage(mount, rails)
    run(["umount", "-f", mount], timeout=10)
    assert not mount.mounted
    assert mount.wait() == 0


def hold_files(mount, pause):
    files = [os.open(mount / f"file{number}", os.O_RDWR | os.O_CREAT) for number in range(30)]
    fcntl.flock(files[0], fcntl.LOCK_EX)
    pause()
    return files


def test_abandoned_session_expires_and_frees_everything(lab):
    def state_files():
        return sorted(path for path in server.state_dir.rglob("*"))
    server = lab.server(settings={"session_timeout": "1s"})
    descriptors, state = server.descriptors(), state_files()
    mount = lab.mount(server)
    with Program(lambda pause: hold_files(mount, pause)) as program:
        program.wait()
        assert is_locked(server.directory / "file0")
        assert server.descriptors() > descriptors + 30
        mount.kill()
    wait_until(lambda: not is_locked(server.directory / "file0"), "the lock to go")
    server.wait_for_log("expired")
    wait_until(lambda: server.descriptors() <= descriptors, "descriptors to be closed")
    assert state_files() == state


def test_client_that_returns_after_expiry_loses_only_its_locked_files(lab, rails):
    def work(pause):
        locked, plain, *_ = hold_files(mount, pause)
        os.write(plain, b"still open")
        os.fsync(plain)
        with fails_with(errno.EIO):
            os.write(locked, b"without the lock")
            os.fsync(locked)
    server = lab.server(settings={"session_timeout": "1s"})
    mount = lab.mount(server)
    with Program(work) as program:
        program.wait()
        begin_outage(mount, rails)
        wait_until(lambda: not is_locked(server.directory / "file0"), "the lock to go")
        end_outage(rails)
        program.finish()
    assert (server.directory / "file0").read_bytes() == b""
    assert (server.directory / "file1").read_bytes() == b"still open"


@pytest.mark.parametrize("kind", LOCK_KINDS)
@pytest.mark.parametrize("is_noticed", [True, False], ids=["long outage", "fresh outage"])
def test_holder_of_a_lock_can_be_killed(server, mount, rails, kind, is_noticed):
    def hold(pause):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        lock(fd, kind)
        os.write(fd, b"the server has this")
        pause()
    with Program(hold) as holder:
        holder.wait()
        for rail in rails:
            rail.reset() if is_noticed else rail.cut()
        holder.process.kill()
        wait_until(lambda: not holder.process.is_alive(), "the holder to end")
    for rail in rails:
        rail.mend()
    wait_until(lambda: can_lock(server.directory / "file", kind), "the lock to be released", 20)


def test_holder_of_a_lock_can_be_killed_while_it_closes(mount, rails):
    def hold(pause):
        fd = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
        lock(fd, "posix")
        pause()
        os.close(fd)
    with Program(hold) as holder:
        holder.wait()
        begin_outage(mount, rails)
        holder.go_on()
        wait_until(lambda: "fuse_flush" in Path(f"/proc/{holder.process.pid}/stack").read_text())
        holder.process.kill()
        wait_until(lambda: not holder.process.is_alive(), "the holder to end")


@pytest.fixture
def control_file_system():
    kernel.mount("fusectl", "/sys/fs/fuse/connections", "fusectl")
    yield
    kernel.call("umount2", "/sys/fs/fuse/connections", kernel.MNT_DETACH)


@pytest.mark.parametrize("user", [pytest.param(None, marks=pytest.mark.also_in_guest), USER],
                         ids=["root", "user"])
def test_killed_mount_fails_its_users_though_an_invalidation_waits(lab, user, request):
    def invalidation_waits():
        stacks = read_each(f"/proc/{mount.pid}/task", lambda task: (task / "stack").read_text())
        return "fuse_reverse_inval_entry" in str(stacks)
    if user:
        request.getfixturevalue("control_file_system")
    server = lab.server(directory=lab.disk())
    (server.directory / "name").touch()
    if user:
        give_to_user(server.directory)
    mount = lab.mount(server, user=user)
    plaitfs("upgrade", mount, user=user)
    wait_until(lambda: not requests_for(mount, lambda: run(["stat", mount / "name"], user=user)))
    server.stop()
    maker = lab.spawn(["mkdir", mount / "new"], user=user)  # It holds the directory's lock.
    wait_until(lambda: "fuse_lookup" in Path(f"/proc/{maker.pid}/stack").read_text(), "mkdir")
    with frozen(server.directory):
        server.start()  # After which the mount expires every name.
        wait_until(invalidation_waits, "the invalidation to wait")
        mount.kill()
        assert maker.wait() == 1 and not mount.running
    mount.start()
    run(["touch", mount / "again"], user=user)
    assert len(kernel.mounts_under(mount.path)) == 1
