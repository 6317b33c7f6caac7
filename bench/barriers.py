"""What it costs that a change waits for other mounts, and that many wait for one lock."""

import contextlib
import fcntl
import multiprocessing
import os
import resource
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from common import Options, figure, seconds_for
from harness import Lab, opened


def churn(directory: Path, label: str, count: int) -> None:
    for number in range(count):
        (directory / f"{label}{number}").write_bytes(b"x")
    for number in range(count):
        (directory / f"{label}{number}").unlink()


def poll(directory: Path) -> None:
    while True:
        os.listdir(directory)
        time.sleep(0.01)


@contextlib.contextmanager
def polled(directory: Path) -> Iterator[None]:
    poller = multiprocessing.Process(target=poll, args=[directory])
    poller.start()
    try:
        yield
    finally:
        poller.kill()
        poller.join()


def chmod_seconds(changed: Path, watched: Path, count: int) -> float:
    """For each of `count` files, all of which `watched` has cached."""
    names = [str(number) for number in range(count)]
    for name in names:
        (changed / name).touch()
    for name in names:
        (watched / name).stat()
    start = time.monotonic()
    for name in names:
        (changed / name).chmod(0o600)
    return (time.monotonic() - start) / count


def barriers(lab: Lab, options: Options) -> None:
    """Changes that another mount must hear of, against those that it need not."""
    count, server = options.size(2000, 50), lab.server()
    a, b = lab.mount(server), lab.mount(server)

    def churn_both(name_a: str, name_b: str) -> float:
        with multiprocessing.Pool(2) as pool:
            return seconds_for(lambda: pool.starmap(
                churn, [(a / name_a, "a", count), (b / name_b, "b", count)], 1))

    def measure(turn: int) -> list[float]:
        own, cached, one, other = names = [f"{turn}.{number}" for number in range(4)]
        for name in names:
            (a / name).mkdir()
        with polled(b / one):
            beside_poller = seconds_for(lambda: churn(a / one, "a", count))
        return [chmod_seconds(a / own, a / own, count),
                chmod_seconds(a / cached, b / cached, count),
                seconds_for(lambda: churn(a / other, "a", count)), beside_poller,
                churn_both(one, other), churn_both(one, one)]

    runs = [measure(turn) for turn in range(options.rounds)]
    own, cached, alone, beside_poller, apart, together = (
        float(statistics.median(times)) for times in zip(*runs))
    figure("chmod of a file that no other mount caches", 1e6 * own, "us")
    figure("chmod of a file that another caches", 1e6 * cached, "us")
    figure("creating and removing: beside a poller, against alone", beside_poller / alone, "x",
           at_most=1.5)
    figure("two mounts: in one directory, against one each", together / apart, "x", at_most=2)


def drain_seconds(path: Path, count: int) -> float:
    def take_a_turn(fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX)
        fcntl.flock(fd, fcntl.LOCK_UN)

    with contextlib.ExitStack() as stack:
        first, *others = [stack.enter_context(opened(path)) for _ in range(count + 1)]
        fcntl.flock(first, fcntl.LOCK_EX)
        threads = [threading.Thread(target=take_a_turn, args=[fd]) for fd in others]
        for thread in threads:
            thread.start()
        time.sleep(0.5)
        start = time.monotonic()
        fcntl.flock(first, fcntl.LOCK_UN)
        for thread in threads:
            thread.join()
        end = time.monotonic()
    return end - start


def crowd(lab: Lab, options: Options) -> None:
    """Time to serve one mount's threads that wait for one flock, and ten times as many."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    mount = lab.mount(lab.server())
    costs = []
    for count in (options.size(200, 10), options.size(2000, 100)):
        seconds = statistics.median(drain_seconds(mount / "lock", count)
                                    for _ in range(options.rounds))
        costs.append(seconds / count)
        figure(f"{count:,} waiters", 1000 * seconds, "ms")
    figure("for each waiter: more against fewer", costs[1] / costs[0], "x", at_most=1.5)
