"""Costs that could grow faster than the work, each at two sizes."""

import fcntl
import multiprocessing
import os
import resource
import statistics
import time
from collections import Counter
from pathlib import Path

from common import Options, figure, make_files, seconds_for, shell
from harness import Lab, Mount, opened

STREAMS = {"reader": "dd if=file of=/dev/null bs=1M",
           "writer": "dd if=/dev/zero of=file bs=1M count={size} conv=notrunc"}


def lane_seconds(mount: Mount) -> Counter[str]:
    threads = Path(f"/proc/{mount.pid}/task").iterdir()
    times = {(task / "comm").read_text(): int((task / "schedstat").read_text().split()[0])
             for task in threads}
    return Counter({name: time for name, time in times.items() if name.startswith("lane")})


def lanes(lab: Lab, options: Options) -> None:
    """How one program's stream is shared among four lanes."""
    size = options.size(1024, 32)
    server = lab.server(settings={"threads": 4})
    shell(STREAMS["writer"].format(size=size), server.directory)
    for name, command in STREAMS.items():
        rates: dict[int, list[float]] = {1: [], 4: []}
        for _ in range(options.rounds):
            for count in rates:
                mount = lab.mount(server, lanes=count)
                before = lane_seconds(mount)
                rates[count].append(
                    size / seconds_for(lambda: shell(command.format(size=size), mount.path)))
                used = lane_seconds(mount) - before
                mount.unmount()
        figure(f"one {name}: the busiest lane's share of their time",
               100 * max(used.values()) / used.total(), "%", at_most=40)
        figure(f"one {name}: four lanes against one",
               statistics.median(rates[4]) / statistics.median(rates[1]), "x")


def count_turns(path: Path, start: float, end: float, writes: bool) -> int:
    turns = 0
    with opened(path) as fd:
        time.sleep(max(start - time.monotonic(), 0))
        while time.monotonic() < end:
            fcntl.flock(fd, fcntl.LOCK_EX)
            if writes:
                os.pwrite(fd, b"%12d" % (int(os.pread(fd, 12, 0) or 0) + 1), 0)
            fcntl.flock(fd, fcntl.LOCK_UN)
            turns += 1
    return turns


def locks(lab: Lab, options: Options) -> None:
    """How often a lock changes hands among few mounts, and among many."""
    server = lab.server()
    mounts = [lab.mount(server, lanes=1) for _ in range(options.size(64, 4))]
    seconds, stored = options.size(2, 1), server.directory / "counter"

    def contend(group: list[Mount], writes: bool) -> list[int]:
        stored.write_text("0")
        start = time.monotonic() + 1
        with multiprocessing.Pool(len(group)) as pool:
            turns = pool.starmap(count_turns, [(mount / stored.name, start, start + seconds, writes)
                                               for mount in group], 1)
        assert int(stored.read_text()) == writes * sum(turns)
        return turns

    for name, writes in [("the lock alone", False), ("with a write", True)]:
        runs = [(contend(mounts[:2], writes), contend(mounts, writes))
                for _ in range(options.rounds)]
        few, many = (statistics.median(map(sum, group)) / seconds for group in zip(*runs))
        figure(f"{name}: 2 mounts", few, "/s")
        figure(f"{name}: {len(mounts)} mounts", many, "/s")
        figure(f"{name}: many against few", many / few, "x", at_least=0.5)
        figure(f"{name}: the fewest turns, against an equal share",
               100 * min(min(turns) / statistics.mean(turns) for _, turns in runs), "%",
               at_least=50)


def descend(top: Path, levels: int) -> None:
    fd = os.open(top, os.O_PATH)
    for _ in range(levels):
        os.mkdir("d", dir_fd=fd)
        fd, above = os.open("d", os.O_PATH, dir_fd=fd), fd
        os.close(above)
    os.close(fd)


def depth(lab: Lab, options: Options) -> None:
    """Time for each level to make a deep tree, and one ten times deeper."""
    mount = lab.mount(lab.server())
    costs = []
    for levels in (options.size(200, 20), options.size(2000, 200)):
        times = []
        for number in range(options.rounds):
            (top := mount / f"{levels}.{number}").mkdir()
            times.append(seconds_for(lambda: descend(top, levels)))
            shell(f"rm -r {top}")
        costs.append(statistics.median(times) / levels)
        figure(f"{levels:,} levels, each", 1e6 * costs[-1], "us")
    figure("deeper against shallower", costs[1] / costs[0], "x", at_most=1.5)


def listings(lab: Lab, options: Options) -> None:
    """Client memory for each open directory of which a program has read the first names."""
    count = options.size(5000, 200)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = lab.server()
    make_files(server.directory, 2000, per_directory=2000)
    mount = lab.mount(server, cache="none")
    before = mount.resident_bytes()
    readers = [os.scandir(mount / "0") for _ in range(count)]
    for reader in readers:
        next(reader)
    figure(f"with {count:,} open, each", (mount.resident_bytes() - before) / count, "B",
           at_most=4096)
    for reader in readers:
        reader.close()
