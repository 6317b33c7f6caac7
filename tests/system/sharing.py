"""What the tests of sharing have in common: two mounts of one export, waiting calls, and locks."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from conftest import lane_counts, open_lab
from harness import SLOWDOWN, USER, bystanders, kernel, opened, wait_until
from harness.program import Program
from harness.sandbox import PRIVATE

CONNECTIONS = PRIVATE / "connections"
READ, WRITE, UNLOCK = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
LOCK_KINDS = ["posix", "ofd", "flock"]
RANGE = struct.Struct("hhqqi4x")


@pytest.fixture(scope="module")
def pair_lab(request):
    yield from open_lab(request.config, max(lane_counts(request.config)))


@pytest.fixture
def pair(pair_lab):
    """A new directory as mounts A and B see it (a, b), and as the server does (stored)."""
    yield from open_pair(pair_lab)


def open_pair(pair_lab, **options_of_b):
    if not pair_lab.mounts or not all(m.mounted for m in pair_lab.mounts[-2:]):
        server = pair_lab.server()
        pair_lab.mount(server)
        pair_lab.mount(server, **options_of_b)
    a, b = pair_lab.mounts[-2:]
    stored = Path(tempfile.mkdtemp(dir=a.server.directory))
    stored.chmod(0o755)
    for mount in (a, b):
        bystanders.leave(mount.path)
        bystanders.visit(mount / stored.name)
    yield SimpleNamespace(a=a / stored.name, b=b / stored.name, stored=stored,
                          mount_a=a, mount_b=b, server=a.server)
    for mount in (a, b):
        bystanders.leave(mount.path)
    assert a.running and b.running and a.server.running, "\n".join(pair_lab.faults())


class Background(Future):
    """A call on a thread of its own."""

    def __init__(self, function, *args, **keywords):
        super().__init__()

        def call():
            try:
                self.set_result(function(*args, **keywords))
            except BaseException as error:
                self.set_exception(error)
        self.thread = threading.Thread(target=call, daemon=True)
        self.thread.start()

    def result(self, timeout=20):
        return super().result(timeout * SLOWDOWN)


def on_each(items, function, timeout=40):
    """Call function(number, item) for all the items at once."""
    calls = [Background(function, number, item) for number, item in enumerate(items)]
    return [call.result(timeout) for call in calls]


@contextlib.contextmanager
def paused(daemon):
    with bystanders.resting():
        daemon.pause()
        try:
            yield
        finally:
            daemon.resume()


def waiting_calls(mount):
    """How many of the kernel's requests the mount has not answered. Asks the kernel alone."""
    if not CONNECTIONS.exists():
        CONNECTIONS.mkdir()
        kernel.mount("fusectl", CONNECTIONS, "fusectl")
    rows = map(str.split, Path("/proc/self/mountinfo").read_text().splitlines())
    minor = next(row[2] for row in rows if row[4] == str(mount)).split(":")[1]
    return int((CONNECTIONS / minor / "waiting").read_text())


def wait_until_idle(mount):
    with bystanders.resting():
        wait_until(lambda: not waiting_calls(mount), "the mount to answer all requests")


def start_waiting(mount, function, *args, **keywords):
    """Start a call, and return it once it has ended or waits in the mount."""
    before = waiting_calls(mount)
    call = Background(function, *args, **keywords)
    wait_until(lambda: call.done() or waiting_calls(mount) > before, "the call to reach the mount")
    return call


def before_the_notice(mount, change, look):
    """Return look(), begun after change() but before the mount can have heard of it."""
    with bystanders.resting():
        wait_until_idle(mount)
        with paused(mount):
            change()
            call = start_waiting(mount, look)
    return call.result()


def requests_for(mount, action):
    with bystanders.resting():
        before = mount.ops()
        action()
        wait_until_idle(mount)
        requests = mount.ops() - before
    if bystanders.exist():
        # Their releases wait to travel with a later request. And a listing of theirs that crosses
        # an invalidation leaves the kernel unable to cache that directory: see docs/limits.md.
        del requests["release"], requests["readdir"]
    return requests


def warm(path):
    for _ in range(2):
        path.read_bytes()
        path.stat()


def as_user(function, *args):
    """Call function as USER, on this thread alone."""
    kernel.call("setfsgid", USER.gid)
    kernel.call("setfsuid", USER.uid)
    try:
        return function(*args)
    finally:
        kernel.call("setfsuid", 0)
        kernel.call("setfsgid", 0)


def give_to_user(top):
    for path in (top, *top.rglob("*")):
        os.lchown(path, USER.uid, USER.gid)


def turns_for(seconds, at_least=10):
    """Counts for that long, so that a race gets as many tries as the machine can give it."""
    end, turn = time.monotonic() + seconds, 0
    while turn < at_least or time.monotonic() < end:
        yield turn
        turn += 1


def briefly_and_at_length(seconds):
    """Gives a test of a race its `seconds`, and a slow variant with many more."""
    return pytest.mark.parametrize("seconds", [
        pytest.param(seconds, id="briefly"),
        pytest.param(30, id="at length", marks=[pytest.mark.slow, pytest.mark.timeout(120)])])


@contextlib.contextmanager
def meanwhile(*functions):
    """Each function is called over and over in a process of its own, and must not fail."""
    stop = mmap.mmap(-1, 1)

    def repeat(function, pause):
        pause()
        function()
        while not stop[0]:
            function()

    with contextlib.ExitStack() as stack:
        programs = [stack.enter_context(Program(lambda pause: repeat(function, pause)))
                    for function in functions]
        for program in programs:
            program.wait()
        for program in programs:
            program.go_on()
        yield
        stop[0] = 1
        for program in programs:
            program.wait()


def lock(fd, kind, mode=WRITE, start=0, length=0, wait=False):
    """Unlike Python's own calls, this one does not hide EINTR."""
    if kind == "flock":
        operation = {READ: fcntl.LOCK_SH, WRITE: fcntl.LOCK_EX, UNLOCK: fcntl.LOCK_UN}[mode]
        kernel.call("flock", fd, operation | (0 if wait else fcntl.LOCK_NB))
    else:
        commands = {"posix": (fcntl.F_SETLK, fcntl.F_SETLKW),
                    "ofd": (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)}
        kernel.call("fcntl", fd, commands[kind][wait],
                    ctypes.create_string_buffer(RANGE.pack(mode, os.SEEK_SET, start, length, 0)))


@contextlib.contextmanager
def holding(fd, kind, mode=WRITE):
    lock(fd, kind, mode, wait=True)
    try:
        yield
    finally:
        lock(fd, kind, UNLOCK)


def can_lock(path, kind, mode=WRITE, start=0, length=0):
    """Like any close, this ends the process's own POSIX locks on the file in that mount."""
    with opened(path) as fd:
        try:
            lock(fd, kind, mode, start, length)
        except OSError as error:
            assert error.errno in (errno.EAGAIN, errno.EACCES), error
            return False
        lock(fd, kind, UNLOCK)
        return True


def count_under_lock(paths, kind, increments):
    """Increment one counter through all the paths at once, each staying open throughout."""
    def count(number, path):
        with opened(path) as fd:
            for _ in range(increments):
                with holding(fd, kind):
                    os.pwrite(fd, b"%d" % (int(os.pread(fd, 20, 0) or 0) + 1), 0)
    on_each(paths, count)


@contextlib.contextmanager
def forked(function):
    """Run function in a child process, whose id is given. Leaving the block kills it."""
    pid = os.fork()
    if pid == 0:
        try:
            function()
            signal.pause()
        finally:
            os._exit(1)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
