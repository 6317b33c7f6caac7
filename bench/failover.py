"""How long programs wait when a rail fails or a mount is upgraded."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Options, figure, make_files, seconds_for
from harness import Lab, Mount, Rail, plaitfs, run, wait_until

WORKERS = 8
FAILURES: list[tuple[str, Callable[[Rail], None], float]] = [
    ("silent cut", Rail.cut, 1.5),
    ("reset", Rail.reset, 0.5),
]


def longest_call(directory: Path, stop: threading.Event) -> float:
    directory.mkdir(exist_ok=True)
    longest = 0.0
    calls: list[Callable[[Path], object]] = [os.mkdir, os.statvfs, os.rmdir]
    while not stop.is_set():
        for call in calls:
            longest = max(longest, seconds_for(lambda: call(directory / "made")))
    return longest


def one_failure(mount: Mount, rail: Rail, fail: Callable[[Rail], None],
                down_s: float) -> tuple[float, float]:
    """The longest call around a failure, and the time from its repair to the rail's next use."""
    def requests() -> int:
        return int(mount.paths()[rail.number]["requests"])

    def wait_for_use() -> None:
        wait_until(lambda: mount.states()[rail.number] == "connected", "the path", 60)
        sent = requests()
        wait_until(lambda: requests() > sent, "a request on the path")

    stop = threading.Event()
    with ThreadPoolExecutor(WORKERS) as pool:
        calls = [pool.submit(longest_call, mount / str(n), stop) for n in range(WORKERS)]
        try:
            wait_for_use()
            fail(rail)
            wait_until(lambda: mount.states()[rail.number] != "connected", "the path to fail")
            time.sleep(down_s)
            rail.mend()
            reuse_s = seconds_for(wait_for_use)
        finally:
            stop.set()
            rail.mend()
    return max(call.result() for call in calls), reuse_s


def failover(lab: Lab, options: Options) -> None:
    """The longest stall when one of two rails fails, with default settings."""
    mount = lab.mount(lab.server())
    for name, fail, target_s in FAILURES:
        # Long enough for the back-off to reach its limit, and out of step with it.
        results = [one_failure(mount, lab.rails[n % 2], fail, options.size(6, 1) + 0.7 * n)
                   for n in range(options.rounds)]
        figure(f"{name}: longest stall", max(r[0] for r in results), "s", at_most=target_s)
        figure(f"{name}: mended path back in use", max(r[1] for r in results), "s", at_most=3)


def upgrade(lab: Lab, options: Options) -> None:
    """The longest stall during plaitfs upgrade, with few names cached and with many."""
    server = lab.server(directory=lab.tmpfs(size="1g"))
    run(["mount", "-o", "remount,nr_inodes=0", server.directory])
    mount = lab.mount(server)
    for count in (1000, options.size(1_000_000, 10_000)):
        make_files(server.directory / f"files{count}", count)
        run(["find", mount / f"files{count}", "-size", "+1"], timeout=600)
        assert mount.status()["nodes"] >= count
        stop = threading.Event()
        with ThreadPoolExecutor(WORKERS) as pool:
            calls = [pool.submit(longest_call, mount / str(n), stop) for n in range(WORKERS)]
            try:
                for _ in range(options.rounds):
                    plaitfs("upgrade", mount)
                    time.sleep(0.5)
            finally:
                stop.set()
        figure(f"{count:,} names: longest stall", max(call.result() for call in calls), "s",
               at_most=1)
