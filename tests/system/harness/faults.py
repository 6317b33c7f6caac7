"""Faults that the tests and the soak share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from .load import Load
from .mount import Mount
from .process import run, wait_until
from .rails import Rail


def lose_replies(rail: Rail) -> None:
    """Requests still arrive and run, which is the case that needs the server's memory of them."""
    rail.cut(towards="client")


def requests(mount: Mount) -> list[int]:
    return [path["requests"] for path in mount.paths()]


def wait_for_requests(mount: Mount, index: int) -> None:
    """Wait until a path is connected, and has carried a new request."""
    wait_until(lambda: mount.states()[index] == "connected", f"path {index} to connect", 30)
    sent = requests(mount)[index]
    wait_until(lambda: requests(mount)[index] > sent, f"a request on path {index}")


def fail_and_mend(mount: Mount, load: Load, rail: Rail, fail: Callable[[Rail], None]) -> None:
    """The load must go on without the rail, and then use it again."""
    fail(rail)
    wait_until(lambda: mount.states()[rail.number] == "reconnecting", "the path to fail", 30)
    load.advance()
    rail.mend()
    wait_for_requests(mount, rail.number)


def reconnects(mount: Mount) -> int:
    """How often a path has been lost so far."""
    return sum(path["reconnects"] + (path["state"] != "connected") for path in mount.paths())


@contextlib.contextmanager
def frozen(disk: Path) -> Iterator[None]:
    """Freeze a file system that Lab.disk() made."""
    assert disk.is_mount(), "freezing a plain directory would freeze the machine's own disk"
    run(["fsfreeze", "--freeze", disk])
    try:
        yield
    finally:
        run(["fsfreeze", "--unfreeze", disk])
