"""Rings while rails, servers, mounts and programs fail."""

import contextlib
import ctypes
import errno
import os
import random
from pathlib import Path

import pytest

from harness import IN_GUEST, assert_same, fails_with, noise, opened, plaitfs, run, wait_until
from harness.process import is_readable
from harness.program import Program
from harness.ring import Ring
from sharing import Background, briefly_and_at_length, lock, meanwhile, paused, turns_for
from test_locked_memory import limited_to

MIB = 1 << 20
RW = os.O_RDWR | os.O_CREAT


def holdings(mount):
    status = mount.status()
    return (status["rings"], status["open_files"],
            "plaitfs-ring" in Path(f"/proc/{mount.pid}/maps").read_text())


@pytest.mark.also_in_guest
@pytest.mark.timeout(120)
def test_cuts_and_restarts_lose_and_repeat_nothing(lab, server, rails):
    def load():
        with Ring(mount) as ring:
            file, top = ring.attach(mount / "file", RW), ring.attach(mount)
            log = ring.attach(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            while not stop:
                data = ring.buffer[:8 * size] = noise(8 * size, len(turns))
                wanted = {ring.write(file, size, at, at): size for at in range(0, 8 * size, size)}
                wanted[ring.write(log, 5000)] = 5000
                assert ring.wait(timeout=60) == wanted
                wanted = {ring.read(file, len(data), at=MIB): len(data),
                          ring.read_file(top, "file", MIB, at=2 * MIB): len(data)}
                assert ring.wait(timeout=60) == wanted
                assert ring.buffer[MIB:][:len(data)] == ring.buffer[2 * MIB:][:len(data)] == data
                turns.append(data[:5000])

    def go_on():
        count = len(turns)
        wait_until(lambda: job.done() or len(turns) > count + 2, "the load to go on", 30)

    mount = lab.mount(server, policy="round-robin")
    size, turns, stop = 20_000 if IN_GUEST else 100_000, [], False
    job = Background(load)
    for fault in (rails[0].cut, rails[1].reset, server.restart,
                  *([lambda: rails[0].remove_device("client")] if IN_GUEST else [])):
        go_on()
        fault()
        go_on()
        for rail in rails:
            rail.mend()
        mount.wait_for_states("connected", "connected", timeout=30)
    go_on()
    stop = True
    job.result()
    assert sum(path["failovers"] for path in mount.paths())
    assert_same((server.directory / "log").read_bytes(), b"".join(turns))


@pytest.mark.also_in_guest
@pytest.mark.parametrize("outage, encrypt", [(False, None), (True, None), (True, "yes")],
                         ids=["busy", "in an outage", "in an outage, encrypted"])
def test_program_that_is_killed_leaves_nothing_behind(lab, server, rails, outage, encrypt):
    def busy(pause):
        ring = Ring(mount)
        file, top = ring.attach(mount / "file", RW), ring.attach(mount)
        ring.pwrite(file, bytes(MIB))
        pause()
        for at in range(0, 4 * MIB, MIB):
            ring.write(file, MIB, at, at)
            ring.read(file, MIB, at, at)
            ring.read_file(top, "file", MIB, at)
        ring.wait(0)
        pause()

    mount = lab.mount(server, encrypt=encrypt)
    before, pinned = holdings(mount), mount.proc_status("VmPin")
    with Program(busy) as program:
        program.wait()
        assert holdings(mount) == (1, 1, True)
        # The server reaches the buffer itself, but never on an encrypted connection.
        assert (mount.proc_status("VmPin") != pinned) == (IN_GUEST and not encrypt)
        for rail in rails if outage else ():
            rail.cut()
        program.finish()
    wait_until(lambda: holdings(mount)[::2] == before[::2], "the ring to go", 20)
    for rail in rails:
        rail.mend()
    mount.wait_for_states("connected", "connected", timeout=30)
    wait_until(lambda: holdings(mount) == before, "the file to be closed, which needs the server")
    assert mount.proc_status("VmPin") == pinned
    assert not any((mount / "file").read_bytes())


@pytest.mark.parametrize("end", [lambda mount: mount.kill(),
                                 lambda mount: plaitfs("umount", "--force", mount)],
                         ids=["killed", "unmounted"])
def test_waits_end_with_an_error_when_the_mount_does(server, mount, end):
    with Ring(mount) as ring, Ring(mount) as idle:
        file = ring.attach(mount / "file", RW)
        assert not is_readable(idle.call("fd"))
        with paused(server):
            ring.write(file, MIB)
            waiter = Background(ring.wait, timeout=3600)
            wait_until(lambda: mount.status()["running"], "the write")
            end(mount)
            assert waiter.exception(20) or min(waiter.result().values()) < 0
        assert is_readable(idle.call("fd"), 10)
        ring.read(file, 1)
        with fails_with(errno.ENOTCONN):
            ring.wait(timeout=3600)


def test_lock_of_a_killed_writer_is_free_only_when_its_writes_have_stopped(server, mount):
    def write(pause):
        fd, ring = os.open(mount / "file", RW), Ring(mount, size=16 * MIB)
        lock(fd, "posix")
        file = ring.call("attach", fd)
        for offset in range(0, 192 * MIB, 16 * MIB):
            ring.write(file, 16 * MIB, offset)
        ring.wait(1)
        pause()

    with Program(write) as program, opened(server.directory / "file") as fd:
        program.wait()
        program.process.kill()
        lock(fd, "posix", wait=True)
        os.ftruncate(fd, 0)
        wait_until(lambda: not mount.status()["rings"], "the ring to go")
        assert os.fstat(fd).st_size == 0


def test_child_does_not_keep_its_parents_ring_open(mount):
    with Ring(mount) as ring:
        ring.attach(mount / "file", RW)
        child = Program(lambda pause: pause())
    with child:
        wait_until(lambda: holdings(mount) == (0, 0, False), "the ring to go")


def test_write_that_stops_short_leaves_nothing_past_its_end(lab):
    def churn():
        with contextlib.suppress(OSError):
            (disk / "ballast").write_bytes(bytes(6 * MIB))
        (disk / "ballast").unlink()

    disk = lab.tmpfs(size="8m")
    mount = lab.mount(lab.server(directory=disk))
    with Ring(mount, size=6 * MIB) as ring, meanwhile(churn):
        for _ in turns_for(2):
            file = ring.attach(mount / "file", RW | os.O_TRUNC)
            assert max(ring.result(ring.write(file, 6 * MIB)), 0) == (disk / "file").stat().st_size
            ring.call("detach", file)


@pytest.mark.guest_only
def test_buffer_that_a_device_refuses_is_copied(lab, server):
    mount = lab.mount(server, prefix=limited_to(64 * MIB), encrypt=None)
    (server.directory / "down").write_bytes(noise(MIB))
    with Ring(mount) as reader, Ring(mount) as writer:
        run(["prlimit", "--pid", mount.pid, "--memlock=65536"])
        assert_same(reader.pread(reader.attach(mount / "down"), 2 * MIB), noise(MIB))
        assert writer.pwrite(writer.attach(mount / "up", RW), noise(MIB)) == MIB
    assert_same((server.directory / "up").read_bytes(), noise(MIB))
    assert "cannot register a program's buffer" in mount.log


def test_idle_ring_does_not_keep_the_mount_busy(mount):
    with Ring(mount) as ring:
        ring.attach(mount / "file", RW)
        ring.attach(mount)
        mount.unmount()


@briefly_and_at_length(2)
def test_program_that_scribbles_on_its_ring_hurts_only_itself(lab, server, seconds):
    def scribble(pause):
        chance = random.Random(1)
        for _ in turns_for(seconds):
            ring = Ring(mount, depth=8, size=MIB)
            shared = (ctypes.c_uint8 * 65536).from_address(ring.address - 65536)
            files = [ring.attach(mount / "kept"), ring.attach(mount / "own", RW),
                     ring.attach(mount)]
            try:
                for _ in range(50):
                    ring.read(chance.choice(files), chance.randrange(MIB))
                    ring.write(chance.choice(files), chance.randrange(MIB))
                    ring.read_file(chance.choice(files), "kept", chance.randrange(MIB))
                    for _ in range(20):  # The calls lie after the header.
                        shared[chance.randrange(4288, 4608)] = chance.choice([0, 1, 2, 3, 255])
                    ring.wait(0)
                    shared[chance.randrange(chance.choice([200, 65536]))] = chance.randrange(256)
                    ring.wait(timeout=0.01)
            except OSError as error:
                assert error.errno in (errno.EAGAIN, errno.ENOTCONN)
            abandoned.append(ring)
            if len(abandoned) == 200:
                break

    mount, abandoned = lab.mount(server, lanes=1), []
    (server.directory / "kept").write_bytes(noise(300_000))
    before = holdings(mount)
    with Program(scribble) as program, Ring(mount) as ring:
        file = ring.attach(mount / "kept")
        while not program.has_news():
            assert_same(ring.pread(file, MIB), noise(300_000))
        program.wait()
    assert mount.status()["ring_errors"]
    wait_until(lambda: holdings(mount) == before, "the rings to go")
    assert_same((server.directory / "kept").read_bytes(), noise(300_000))
