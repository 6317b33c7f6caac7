"""Running programs, as any user, and waiting for what they do."""

import contextlib
import ctypes
import errno
import os
import re
import select
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from . import kernel
from .proc import read_each
from .sandbox import IN_GUEST, PRIVATE, SLOWDOWN, USERS

T = TypeVar("T")
Command = str | Sequence[object]  # A string goes to the shell.

SANITIZER_REPORT = re.compile(r"(Address|Leak|Thread|UndefinedBehavior)Sanitizer|runtime error:")


class User(NamedTuple):
    uid: int
    gid: int
    groups: Sequence[int] = ()


USER, OTHER_USER = (User(number, number) for number in USERS.values())


def is_readable(fd: int, timeout: float = 0) -> bool:
    waiter = select.poll()
    waiter.register(fd, select.POLLIN)
    return bool(waiter.poll(timeout * 1000))


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = 10) -> T:
    """Return the first true value that condition gives, or fail after timeout seconds."""
    deadline = time.monotonic() + timeout * SLOWDOWN
    pause = 0.05 if IN_GUEST else 0.002
    while True:
        expired = time.monotonic() > deadline
        if value := condition():
            return value
        assert not expired, f"waited {timeout * SLOWDOWN} s for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05 * SLOWDOWN)


@contextlib.contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Make this process's own system calls as another user."""
    groups = os.getgroups()
    os.setgroups(user.groups)
    os.setegid(user.gid)
    os.seteuid(user.uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def forbid_io_uring() -> None:
    """Make io_uring_setup fail with EPERM here and in all children, as container runtimes do."""
    load_number, jump_if_equal, give, io_uring_setup = 0x20, 0x15, 0x06, 425
    instructions = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, io_uring_setup),
                    (give, 0, 0, 0x50000 | errno.EPERM), (give, 0, 0, 0x7fff0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    pr_set_seccomp, mode_filter = 22, ctypes.c_ulong(2)
    if os.geteuid() != 0:
        kernel.call("prctl", 38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS
    kernel.call("prctl", pr_set_seccomp, mode_filter,
                struct.pack("HP", len(instructions), ctypes.addressof(code)))


def popen(command: Command, user: User | None = None, env: Mapping[str, str] | None = None,
          **options: Any) -> "subprocess.Popen[Any]":
    environment = dict(os.environ)
    if user:
        options.update(user=user.uid, group=user.gid, extra_groups=list(user.groups))
        options.setdefault("cwd", "/")
        for name, number in USERS.items():
            if number == user.uid:
                environment.update(HOME=str(PRIVATE / name), XDG_RUNTIME_DIR=f"/run/user/{number}")
    options.setdefault("stdin", subprocess.DEVNULL)
    words = ["bash", "-eo", "pipefail", "-c", command] if isinstance(command, str) else command
    return subprocess.Popen([str(word) for word in words], env={**environment, **(env or {})},
                            **options)


def run(command: Command, check: bool = True, timeout: float = 60, input: str | None = None,
        **options: Any) -> "subprocess.CompletedProcess[str]":
    """Run a command to its end and capture its text. Options: user, env, and those of Popen."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    child = popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8",
                  errors="surrogateescape", **options)
    try:
        out, err = child.communicate(input, timeout * SLOWDOWN)
    finally:
        child.kill()
    assert not SANITIZER_REPORT.search(err), f"{command}:\n{err}"
    assert not check or child.returncode == 0, f"{command} gave {child.returncode}:\n{out}{err}"
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def plaitfs(*args: object, **options: Any) -> "subprocess.CompletedProcess[str]":
    return run(["plaitfs", *args], **options)


def _describe_thread(task: Path) -> str:
    """Its name, state and system call, and where it waits in the kernel."""
    return "".join((task / name).read_text() for name in ("stat", "syscall", "stack")
                   if (task / name).exists())


class Daemon:
    """A process in the background, whose output goes to a log that spans its restarts."""

    def __init__(self, log_file: Path) -> None:
        self.log_file = log_file
        self.process: subprocess.Popen[Any] | None = None
        self._faults: list[str] = []
        self._end_expected = False
        log_file.touch()

    def launch(self, command: Command, **options: Any) -> None:
        assert not self.running
        self._note_crash()
        self._end_expected = False
        with open(self.log_file, "ab") as log:
            self.process = popen(command, stdout=log, stderr=log, start_new_session=True, **options)

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait_for_log(self, pattern: str, timeout: float = 10) -> "re.Match[str]":
        return wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the log", timeout)

    def signal(self, number: int) -> None:
        if self.running:
            os.kill(self.pid, number)

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)
        wait_until(lambda: self.proc_status("State").startswith("T"), "the process to stop")

    def resume(self) -> None:
        """Does nothing unless paused. LeakSanitizer stops an exiting process's threads with
        SIGSTOP, and waits for ever if a SIGCONT cancels that."""
        if self.running and self.proc_status("State").startswith("T"):
            self.signal(signal.SIGCONT)

    def ends_within(self, timeout: float) -> bool:
        if self.running:
            pidfd = os.pidfd_open(self.pid)
            is_readable(pidfd, timeout * SLOWDOWN)
            os.close(pidfd)
        return not self.running

    def wait(self, timeout: float = 10) -> int:
        """Wait for an exit that the test expects, and return its status."""
        assert self.process
        assert self.ends_within(timeout), f"{self.log_file.stem} is still running"
        self._end_expected |= self.process.returncode >= 0
        return int(self.process.returncode)

    def kill(self) -> None:
        """SIGKILL the process and its children. This does not count as a crash."""
        if self.running:
            self._end_expected = True
            os.killpg(self.pid, signal.SIGKILL)
            self.ends_within(10)

    def stop(self) -> None:
        """SIGTERM the process, which must then exit with status 0."""
        self.signal(signal.SIGTERM)
        self.resume()
        self.reap()

    def reap(self) -> None:
        if not self.ends_within(15):
            threads = read_each(f"/proc/{self.pid}/task", _describe_thread)
            self._faults.append("did not exit when it should have:\n" + "".join(threads.values()))
            self.kill()

    def proc_status(self, field: str) -> str:
        text = Path(f"/proc/{self.pid}/status").read_text()
        return text.split(f"\n{field}:")[1].split("\n")[0].strip()

    def resident_bytes(self) -> int:
        return int(self.proc_status("VmRSS").split()[0]) * 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def _note_crash(self) -> None:
        if self.process and self.process.poll() and not self._end_expected:
            self._faults.append(f"ended with status {self.process.returncode}")
            self._end_expected = True

    def faults(self) -> list[str]:
        self._note_crash()
        reported = ["printed a sanitizer report"] if SANITIZER_REPORT.search(self.log) else []
        return [f"{self.log_file.stem} {fault}" for fault in self._faults + reported]
