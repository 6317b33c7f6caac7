"""POSIX, OFD and flock locks: between mounts, against the server's programs, and through faults.

The test's process is a different POSIX owner on each mount, and on the server's directory.
"""

import errno
import fcntl
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sharing
from harness import IN_GUEST, bystanders, fails_with, kernel, noise, opened, wait_until
from harness.faults import frozen
from harness.program import Program
from sharing import (LOCK_KINDS, RANGE, READ, UNLOCK, WRITE, Background, can_lock, count_under_lock,
                     forked, holding, lock, on_each, paused, start_waiting, wait_until_idle,
                     waiting_calls)

pair, pair_lab = sharing.pair, sharing.pair_lab
pytestmark = pytest.mark.also_in_guest
each_kind = pytest.mark.parametrize("kind", LOCK_KINDS)
CLONE_FILES = 0x400
SIDES = [("a", "b"), ("a", "stored"), ("stored", "b")]


def files(pair, *sides):
    return [getattr(pair, side) / "file" for side in sides]


def start_lock_wait(mount, fd, kind):
    with bystanders.resting():  # One of their requests would be taken for the lock's.
        wait_until_idle(mount)
        return start_waiting(mount, lock, fd, kind, wait=True)


@each_kind
def test_readers_share_and_a_writer_excludes(pair, kind):
    for sides in SIDES:
        held, other = files(pair, *sides)
        with opened(held) as fd:
            for mode, allowed in [(WRITE, []), (READ, [READ]), (WRITE, []),
                                  (UNLOCK, [READ, WRITE])]:
                lock(fd, kind, mode)
                assert [m for m in (READ, WRITE) if can_lock(other, kind, m)] == allowed, sides


@pytest.mark.parametrize("kind", ["posix", "ofd"])
def test_ranges_split_and_exclude_only_their_own_bytes(pair, kind):
    far = 1 << 40
    for sides in SIDES:
        held, other = files(pair, *sides)
        with opened(held) as fd:
            lock(fd, kind, WRITE, 10, 30)
            lock(fd, kind, UNLOCK, 20, 10)
            lock(fd, kind, WRITE, far)
            taken = [at for at in (9, 10, 19, 20, 29, 30, 39, 40, far - 1, far, 2 * far)
                     if not can_lock(other, kind, WRITE, at, 1)]
            assert taken == [10, 19, 30, 39, far, 2 * far], sides
            lock(fd, kind, UNLOCK)


def test_getlk_describes_the_conflicting_lock(pair):
    def conflict(fd, mode):
        return RANGE.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, RANGE.pack(mode, 0, 0, 0, 0)))[:4]

    for sides in SIDES:
        held, other = files(pair, *sides)
        with opened(held) as holder, opened(other) as asker:
            lock(holder, "posix", READ, 5, 10)
            assert conflict(asker, WRITE) == (READ, os.SEEK_SET, 5, 10)
            assert conflict(asker, READ)[0] == conflict(holder, WRITE)[0] == UNLOCK


def test_flock_and_ranges_ignore_each_other(pair):
    with opened(pair.a / "file") as fd, holding(fd, "flock"):
        assert can_lock(pair.b / "file", "posix")


@each_kind
def test_waiter_gets_the_lock_when_it_is_released(pair, kind):
    for side in ("a", "stored"):
        with opened(*files(pair, side)) as holder, opened(pair.b / "file") as fd:
            with holding(holder, kind):
                waiter = start_lock_wait(pair.mount_b, fd, kind)
                assert not can_lock(pair.b / "file", "flock" if kind == "flock" else "ofd")
                assert not waiter.done()
            waiter.result(5)
            assert not can_lock(pair.stored / "file", kind)
            lock(fd, kind, UNLOCK)


def test_any_close_ends_a_posix_lock(pair):
    with opened(pair.a / "file") as fd:
        lock(fd, "posix")
        (pair.a / "file").read_bytes()
        assert can_lock(pair.b / "file", "posix")


@pytest.mark.parametrize("kind", ["ofd", "flock"])
def test_only_the_last_close_ends_a_lock_of_an_open_file(pair, kind):
    with opened(pair.a / "file") as fd:
        lock(fd, kind)
        os.close(os.dup(fd))
        assert not can_lock(pair.a / "file", kind)
        assert not can_lock(pair.b / "file", kind)
    wait_until(lambda: can_lock(pair.b / "file", kind), "the lock to end", 5)


@each_kind
def test_lock_of_a_file_just_closed_is_free_on_the_same_mount(pair, kind):
    for _ in range(10 if IN_GUEST else 300):
        with opened(pair.a / "file") as fd:
            lock(fd, kind)


@each_kind
def test_lock_ends_with_its_process(pair, kind):
    with forked(lambda: lock(os.open(pair.a / "file", os.O_RDWR | os.O_CREAT), kind, wait=True)):
        wait_until(lambda: not can_lock(pair.b / "file", kind), "the child to lock")
        assert not can_lock(pair.a / "file", kind)
    wait_until(lambda: can_lock(pair.b / "file", kind), "the lock to end", 5)


@each_kind
def test_signal_ends_a_wait_and_leaves_no_lock(pair, kind):
    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    with opened(pair.a / "file") as holder, opened(pair.b / "file") as fd:
        with holding(holder, kind):
            waiter = start_lock_wait(pair.mount_b, fd, kind)
            signal.pthread_kill(waiter.thread.ident, signal.SIGUSR1)
            with fails_with(errno.EINTR):
                waiter.result(5)
        assert can_lock(pair.stored / "file", kind)
    signal.signal(signal.SIGUSR1, previous)


@each_kind
def test_killed_waiter_leaves_no_lock(pair, kind):
    with opened(pair.a / "file") as holder, holding(holder, kind):
        with forked(lambda: lock(os.open(pair.b / "file", os.O_RDWR), kind, wait=True)):
            wait_until(lambda: any(call["op"] == "lock"
                                   for call in pair.mount_b.status()["running"]), "the wait")
    wait_until_idle(pair.mount_b)
    assert can_lock(pair.stored / "file", kind)


@each_kind
def test_counter_under_a_lock_loses_no_increment(pair, kind):
    sides = ["a", "b", "stored"] + ([] if kind == "posix" else ["a", "b"])
    increments = 5 if IN_GUEST else 60
    count_under_lock(files(pair, *sides), kind, increments)
    assert int((pair.stored / "file").read_text()) == len(sides) * increments


@each_kind
def test_mapped_counter_under_a_lock_loses_no_increment(pair, kind):
    (pair.stored / "file").write_bytes(bytes(8))
    turns = 6 if IN_GUEST else 100
    with (opened(pair.a / "file") as a, mmap.mmap(a, 0) as a_map,
          opened(pair.b / "file") as b, mmap.mmap(b, 0) as b_map):
        for turn in range(turns):
            fd, mapped = (a, a_map) if turn % 2 else (b, b_map)
            with holding(fd, kind):
                assert mapped[0] == turn
                mapped[0] += 1
        assert (pair.stored / "file").read_bytes()[0] == turns


def test_lock_shows_the_size_that_its_last_holder_left(pair):
    def resize(number, top):
        with opened(top / "file") as fd:
            for turn in range(10 if IN_GUEST else 150):
                with holding(fd, "ofd"):
                    size = os.fstat(fd).st_size
                    assert size == int(os.pread(fd, 8, 0) or 0)
                    size = 8 + (size * 31 + turn) % 20_000
                    os.ftruncate(fd, size)
                    os.pwrite(fd, b"%8d" % size, 0)
    on_each([pair.a, pair.b], resize)


def test_read_far_past_a_shortened_end_leaves_no_zeros_before_it(pair):
    (pair.stored / "file").touch()
    with opened(pair.a / "file") as writer, opened(pair.b / "file") as reader:
        for _ in range(5 if IN_GUEST else 60):
            with holding(writer, "ofd"):
                os.pwrite(writer, b"x" * 20_000, 0)
            with holding(reader, "ofd"):
                assert os.fstat(reader).st_size == 20_000
            with holding(writer, "ofd"):
                os.ftruncate(writer, 18)
            with holding(reader, "ofd"):
                assert os.pread(reader, 10, 16384) == b""
                assert os.pread(reader, 4096, 0) == b"x" * 18


@pytest.mark.parametrize("reads_first", [False, True], ids=["at once", "after a read"])
def test_lock_shows_the_end_that_its_last_holder_left(pair, reads_first):
    """Unlike fstat, a seek uses the kernel's own idea of the size, which a notice can spoil."""
    turns = 5 if IN_GUEST else 300

    def extend(number, top):
        with opened(top / "file") as fd:
            for _ in range(turns):
                with holding(fd, "ofd"):
                    if reads_first:
                        os.pread(fd, 1, 0)
                    os.pwrite(fd, b"x", os.lseek(fd, 0, os.SEEK_END))
    on_each([pair.a, pair.b, pair.stored], extend)
    assert (pair.stored / "file").stat().st_size == 3 * turns


@pytest.mark.host_only
def test_changes_by_others_show_while_a_lock_is_held(pair):
    (pair.stored / "file").write_text("0000")
    with opened(pair.b / "file") as fd:
        for text in (b"1111", b"2222"):
            with holding(fd, "ofd", READ), opened(pair.a / "file") as writer:
                os.pread(fd, 4, 0)
                os.write(writer, text)
                wait_until(lambda: os.pread(fd, 4, 0) == text, "the write", 5)


def test_300_waiters_starve_no_other_io(pair):
    count = 40 if IN_GUEST else 300

    def take_turn(fd):
        with holding(fd, "flock"):
            os.pwrite(fd, b"%d" % (int(os.pread(fd, 9, 0) or 0) + 1), 0)
        os.close(fd)

    with opened(pair.a / "file") as holder, holding(holder, "flock"):
        waiters = [Background(take_turn, os.open(pair.b / "file", os.O_RDWR)) for _ in range(count)]
        wait_until(lambda: waiting_calls(pair.mount_b) >= count, "all to wait")
        for top in (pair.a, pair.b):
            (top / "other").write_bytes(noise(300_000))
            assert (top / "other").read_bytes() == noise(300_000)
            assert sorted(os.listdir(top)) == ["file", "other"]
        assert not any(waiter.done() for waiter in waiters)
    for waiter in waiters:
        waiter.result()
    assert int((pair.stored / "file").read_text()) == count


def apart(function):
    """Programs started by the returned function inherit no descriptor that is opened later.
    Closing such a copy could wait for a server that is down."""
    thread = ThreadPoolExecutor(1)
    thread.submit(kernel.call, "unshare", CLONE_FILES).result()
    return lambda: (thread.submit(function).result(), thread.shutdown())


def hold_through(fault, a, b):
    """A holds a lock of each kind and B waits for each, before the fault and after it."""
    stored = a.server.directory
    fault = apart(fault)
    held = {kind: os.open(a / kind, os.O_RDWR | os.O_CREAT) for kind in LOCK_KINDS}
    wanted = {kind: os.open(b / kind, os.O_RDWR) for kind in LOCK_KINDS}
    try:
        for kind, fd in held.items():
            lock(fd, kind)
        waiters = [Background(lock, fd, kind, wait=True) for kind, fd in wanted.items()]
        wait_until(lambda: waiting_calls(b) >= len(waiters), "all to wait")
        fault()
        for kind, fd in held.items():
            os.pwrite(fd, b"mine", 0)
            os.fsync(fd)
            assert not can_lock(stored / kind, kind)
        os.statvfs(b)
        assert not any(waiter.done() for waiter in waiters)
        for (kind, fd), waiter in zip(held.items(), waiters):
            lock(fd, kind, UNLOCK)
            waiter.result()
            assert os.pread(wanted[kind], 9, 0) == b"mine"
    finally:
        for fd in (*held.values(), *wanted.values()):
            os.close(fd)


def test_locks_and_waiters_survive_a_failover(lab, server, rails):
    hold_through(rails[0].cut, lab.mount(server), lab.mount(server))


@pytest.mark.parametrize("kill", [pytest.param(False, marks=pytest.mark.host_only), True],
                         ids=["stopped", "killed"])
def test_locks_and_waiters_survive_a_server_restart(lab, kill):
    server = lab.server(settings={"grace_period": "6s" if IN_GUEST else "2s"})
    hold_through(lambda: server.restart(kill), lab.mount(server), lab.mount(server))


@pytest.mark.host_only
@pytest.mark.parametrize("mode", [WRITE, UNLOCK], ids=["lock", "unlock"])
def test_change_of_a_lock_holds_when_a_crash_takes_its_reply(lab, rails, mode):
    def change(pause):
        fd = os.open(mount / "file", os.O_RDWR | os.O_CREAT)
        lock(fd, "flock", UNLOCK if mode == WRITE else WRITE)
        pause()
        lock(fd, "flock", mode)
        os.fsync(fd)
        pause()

    server = lab.server(settings={"grace_period": "1s"})
    mount = lab.mount(server)
    with Program(change) as program:
        program.wait()
        with paused(server):
            program.go_on()
            wait_until(lambda: any(path["inflight"] for path in mount.paths()), "the request")
            for rail in rails:
                rail.cut()
        inode = f":{(server.directory / 'file').stat().st_ino} "
        wait_until(lambda: (inode in Path("/proc/locks").read_text()) == (mode == WRITE), "it")
        server.restart(kill=True)
        for rail in rails:
            rail.mend()
        for url in server.listen:
            mount.path_command("reconnect", url)
        program.wait()
        assert can_lock(server.directory / "file", "flock") == (mode == UNLOCK)


def hold_in_a_program(lab, path):
    """The program locks the file, and at SIGUSR1 writes to it and exits."""
    holder = lab.spawn(f"exec 3<>{path}; flock 3; trap 'echo late >&3; exit' USR1; "
                       "echo locked; while :; do sleep 0.05 3>&-; done")
    holder.wait_for_log("locked")
    return holder


def write_and_exit(holder):
    holder.signal(signal.SIGUSR1)
    holder.wait()


@pytest.mark.host_only
def test_slow_client_keeps_its_lock_through_the_grace_period(lab):
    server = lab.server(settings={"grace_period": "2s"})
    a, b = lab.mount(server), lab.mount(server)
    holder = hold_in_a_program(lab, a / "file")
    waiter = lab.spawn(["flock", b / "file", "cat", b / "file"])
    with paused(a):
        server.restart(kill=True)
        os.statvfs(b)
        assert not waiter.ends_within(0.5)
    write_and_exit(holder)
    assert waiter.wait(15) == 0 and waiter.log == "late\n"


@pytest.mark.host_only
@pytest.mark.parametrize("loss", ["expiry", "taken during a restart"])
def test_holder_that_lost_its_lock_cannot_write(lab, loss):
    server = lab.server(settings={"session_timeout": "1s"})
    a, b = lab.mount(server), lab.mount(server)
    holder = hold_in_a_program(lab, a / "file")
    with opened((b if loss == "expiry" else server.directory) / "file") as fd:
        with paused(a):
            if loss != "expiry":
                server.restart(kill=True)
            Background(lock, fd, "flock", wait=True).result(5)
        os.statvfs(a)
        write_and_exit(holder)
    assert (server.directory / "file").read_text() == ""
    a.wait_for_log("locks are lost")


@pytest.mark.host_only
def test_holder_that_lost_one_range_gives_up_its_others(lab):
    def hold(pause):
        fd = os.open(mount / "file", os.O_RDWR | os.O_CREAT)
        for start in (0, 10, 20):
            lock(fd, "ofd", WRITE, start, 1)
        pause()

    server = lab.server(settings={"grace_period": "5s"})
    mount = lab.mount(server)
    with Program(hold) as program:
        program.wait()
        with opened(server.directory / "file") as fd:
            with paused(mount):
                server.restart(kill=True)
                Background(lock, fd, "ofd", WRITE, 10, 1, wait=True).result(5)
            mount.wait_for_log("locks are lost")
        wait_until(lambda: can_lock(server.directory / "file", "ofd"), "the others to go", 5)


@pytest.mark.host_only
def test_stopping_server_gives_no_held_lock_to_a_call_that_is_still_running(lab):
    server, disk = lab.server(start=False), lab.disk()
    server.state_dir = disk / "state"
    server.start()
    (server.directory / "file").touch()
    holder, rival = lab.mount(server), lab.mount(server)
    with opened(holder / "file") as fd:
        lock(fd, "flock")
        with frozen(disk):  # A mount's first lock is recorded there before it is tried.
            attempt = lab.spawn(["flock", "--nonblock", rival / "file", "true"])
            wait_until(lambda: rival.ops()["lock"], "the rival to ask")
            server.signal(signal.SIGTERM)
            wait_until(lambda: "connected" not in holder.states(), "the holder to be let go")
            assert not can_lock(server.directory / "file", "flock")
        server.reap()  # A second SIGTERM would make it quit at once.
        server.start()
        assert attempt.wait() == 1
        os.write(fd, b"still the holder's")
        os.fsync(fd)


@pytest.mark.host_only
def test_absent_holders_record_is_removed_before_its_lock_is_given_away(lab):
    server = lab.server(settings={"grace_period": "3s"})
    disk = lab.disk(server.directory / "disk")
    for path in (server.directory / "file", disk / "removed"):
        path.touch()
    absent, other = lab.mount(server), lab.mount(server)
    lab.spawn(["flock", absent / "file", "sleep", "infinity"])
    wait_until(lambda: not can_lock(server.directory / "file", "flock"), "the lock to be taken")
    record, = (server.state_dir / "locks").iterdir()
    with paused(absent):
        server.restart()
        (other / "disk/removed").stat()  # A worker closes it 1 s later, and waits for the disk.
        (disk / "removed").unlink()
        with frozen(disk), opened(other / "file") as fd:
            lock(fd, "flock", wait=True)
            assert not record.exists()


@pytest.mark.host_only
@pytest.mark.parametrize("kind", ["ofd", "flock"])
def test_waiters_get_the_lock_in_the_order_that_they_came(lab, server, kind):
    mounts, order = [lab.mount(server) for _ in range(4)], []

    def take_a_turn(number):
        with opened(mounts[number] / "file") as fd, holding(fd, kind):
            order.append(number)

    with opened(mounts[0] / "file") as fd:
        lock(fd, kind)
        waiters = []
        for number in (2, 3, 1):
            waiters.append(Background(take_a_turn, number))
            wait_until(lambda: mounts[number].status()["ops"]["lock"]["errors"], "a refusal")
        lock(fd, kind, UNLOCK)
        with holding(fd, kind):
            order.append(0)
    for waiter in waiters:
        waiter.result()
    assert order == [2, 3, 1, 0]


@pytest.mark.host_only
def test_stopped_waiter_does_not_keep_the_lock_from_the_next(lab, server):
    holder, first, second = (lab.mount(server) for _ in range(3))
    with (opened(holder / "file") as held, opened(first / "file") as one,
          opened(second / "file") as two):
        lock(held, "flock")
        waiters = []
        for mount, fd in [(first, one), (second, two)]:
            waiters.append(Background(lock, fd, "flock", wait=True))
            wait_until(lambda: mount.status()["ops"]["lock"]["errors"], "a refusal")
        with paused(first):
            lock(held, "flock", UNLOCK)
            waiters[1].result()
            lock(two, "flock", UNLOCK)
        waiters[0].result()
