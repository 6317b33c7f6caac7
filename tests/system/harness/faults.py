"""Faults that the tests and the soak share."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .load import Load
from .mount import Mount
from .process import run, wait_until
from .rails import Rail


def lose_replies(rail: Rail) -> None:
    """Requests still arrive and run, which is the case that needs the server's memory of them."""
    rail.cut(towards="client")


def changes(mount: Mount, url: str) -> list[str]:
    """What the log says of a path, oldest first."""
    return re.findall(rf"path {re.escape(url)}: (.*)", mount.log)


def requests(mount: Mount) -> list[int]:
    return [path["requests"] for path in mount.paths()]


def wait_for_requests(mount: Mount, index: int) -> None:
    """Wait until a path is connected, and has carried a new request."""
    def connected() -> dict[str, Any] | None:
        path = mount.paths()[index]
        return dict(path) if path["state"] == "connected" else None
    sent: int = wait_until(connected, f"path {index} to connect", 30)["requests"]
    wait_until(lambda: requests(mount)[index] > sent, f"a request on path {index}")


def fail_and_mend(mount: Mount, load: Load, rail: Rail, fail: Callable[[Rail], None]) -> None:
    """The load must go on without the rail, and then use it again."""
    def wait_for(state: str) -> None:
        # In the guest, reading the log is far cheaper than starting `plaitfs status`.
        wait_until(lambda: changes(mount, url)[-1].startswith(state), f"{url} to be {state}", 30)
    url = mount.urls[rail.number]
    fail(rail)
    wait_for("reconnecting")
    load.advance()
    rail.mend()
    wait_for("connected")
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
