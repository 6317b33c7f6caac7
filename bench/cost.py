"""What a mount and a server cost, and how that grows."""

import ctypes
import os
import statistics
import time

from common import MIB, Options, expect_count, figure, fio, make_files, seconds_for, shell
from harness import Daemon, Lab, Mount, kernel, wait_until

MS_NOSUID_NODEV_REMOUNT = 2 | 4 | 32


def cpu_seconds(daemon: Daemon) -> float:
    clock = ctypes.c_int()
    kernel.call("clock_getcpuclockid", daemon.pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def peak_mebibytes(daemon: Daemon) -> float:
    return int(daemon.proc_status("VmHWM").split()[0]) / 1024


def idle(lab: Lab, options: Options) -> None:
    """Processor time of a mount with two paths, and of its server, with nothing to do."""
    server = lab.server()
    mount = lab.mount(server)
    (mount / "file").write_bytes(bytes(MIB))
    time.sleep(1)
    daemons, seconds = {"mount": mount, "server": server}, options.size(20, 2)
    before = {name: cpu_seconds(daemon) for name, daemon in daemons.items()}
    time.sleep(seconds)
    for name, daemon in daemons.items():
        figure(f"{name}: share of a core", 100 * (cpu_seconds(daemon) - before[name]) / seconds,
               "%", at_most=0.5)


def many_mounts(lab: Lab, options: Options) -> list[Mount]:
    """Mounts of one server, each with a file of its own to stream."""
    server = lab.server()
    count = options.size(32, 4)
    for number in range(count):
        (server.directory / str(number)).write_bytes(bytes(options.size(64, 4) * MIB))
    os.sync()
    return [lab.mount(server) for _ in range(count)]


def stream(group: list[Mount], options: Options, way: str, *arguments: str) -> list[float]:
    """MiB/s of each mount, while all "read" or "write" at once."""
    jobs = fio("--thread", "--bs=1m", f"--rw={way}", "--time_based",
               f"--runtime={options.size(4, 1)}", *arguments,
               *(word for number, mount in enumerate(group)
                 for word in (f"--name={number}", f"--filename={mount / str(number)}")))
    return [job[way]["bw_bytes"] / MIB for job in jobs]


def memory(lab: Lab, options: Options) -> None:
    """Peak resident memory while streaming, on one mount and then on many."""
    group = many_mounts(lab, options)
    for active in (group[:1], group):
        stream(active, options, "write")
        stream(active, options, "read", "--direct=1", "--ioengine=libaio", "--iodepth=16")
    figure("largest mount", max(map(peak_mebibytes, group)), "MiB", at_most=128)
    figure(f"server with {len(group)} mounts", peak_mebibytes(group[0].server), "MiB", at_most=256)


def mounts(lab: Lab, options: Options) -> None:
    """Throughput and fairness as more mounts read at once."""
    group = many_mounts(lab, options)
    counts = [1 << power for power in range(len(group).bit_length())]
    # Each round tries every number, so that a change in the machine's speed touches all alike.
    rounds = [[stream(group[:count], options, "read", "--direct=1") for count in counts]
              for _ in range(options.rounds)]
    totals = []
    for count, runs in zip(counts, zip(*rounds)):
        totals.append(statistics.median(sum(rates) for rates in runs))
        figure(f"{count} reading", totals[-1], "MiB/s")
    figure(f"{len(group)} mounts, against the best smaller number",
           100 * totals[-1] / max(totals[:-1]), "%", at_least=80)
    figure("slowest mount, against a fair share",
           100 * min(min(rates) / statistics.mean(rates) for rates in runs), "%", at_least=50)


def directory(lab: Lab, options: Options) -> None:
    """Time for each entry to list and stat a large directory, and one ten times larger."""
    server = lab.server()
    mount = lab.mount(server)
    costs = []
    for count in (options.size(100_000, 1000), options.size(1_000_000, 10_000)):
        make_files(server.directory / str(count), count, per_directory=count)
        os.sync()
        times = []
        for _ in range(options.rounds):
            mount.remount()
            times.append(seconds_for(lambda: expect_count(
                "find . -type f -size 0 | wc -l", mount / str(count), count)))
        costs.append(statistics.median(times) / count)
        figure(f"{count:,} entries, each", 1e6 * costs[-1], "us")
    figure("larger against smaller", costs[1] / costs[0], "x", at_most=1.5)


def inodes(lab: Lab, options: Options) -> None:
    """Client memory for each inode that the kernel caches, and after it forgets them."""
    count = options.size(300_000, 10_000)
    server = lab.server()
    make_files(server.directory / "warm-up", count // 100)
    make_files(server.directory / "tree", count)
    mount = lab.mount(server)
    shell("find warm-up -size 0", mount.path)
    before = mount.resident_bytes()
    expect_count("find tree -type f -size 0 | wc -l", mount.path, count)
    grown = mount.resident_bytes() - before
    figure(f"with {count:,} cached, each", grown / count, "B", at_most=400)

    # Remounting drops this mount's unused names from the kernel's cache, and no other's.
    kernel.mount("", mount.path, None, flags=MS_NOSUID_NODEV_REMOUNT)
    deadline = time.monotonic() + 10
    while mount.resident_bytes() - before > grown / 10 and time.monotonic() < deadline:
        time.sleep(0.1)
    figure("still held once they are forgotten",
           100 * (mount.resident_bytes() - before) / max(grown, 1), "%")


def latency(lab: Lab, options: Options) -> None:
    """Time to stat a file that is not cached, beside a streaming writer on the same mount."""
    server = lab.server()
    names = make_files(server.directory, options.size(3000, 200))
    mount = lab.mount(server)
    writer = lab.spawn(f"while :; do dd if=/dev/zero of={mount}/stream bs=1M conv=notrunc "
                       f"count={options.size(1024, 16)} status=none; done")
    written = server.directory / "stream"
    wait_until(lambda: written.exists() and written.stat().st_size, "the writer")
    times = []
    for name in names:
        times.append(1000 * seconds_for(lambda: os.stat(f"{mount}/{name}")))
        time.sleep(0.001)
    assert writer.running, writer.log
    figure("median", statistics.median(times), "ms")
    figure("99th percentile", statistics.quantiles(times, n=100)[98], "ms", at_most=5)
