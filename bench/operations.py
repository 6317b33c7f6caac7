"""What each operation takes, in counts that do not depend on the machine's speed."""

import mmap
import os
import re
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from common import MIB, Options, make_files
from harness import Daemon, Lab, Mount, plaitfs

KIB = 1024
WAITING = {"epoll_wait", "epoll_pwait", "sched_yield", "futex", "clock_gettime", "restart_syscall"}
COLUMNS = ("requests", "work requests", "doorbells", "system calls", "KiB copied")
Work = Callable[[Path, int], None]


def direct(transfer: Callable[[int, list[mmap.mmap], int], int], size: int) -> Work:
    def work(top: Path, count: int) -> None:
        fd, buffer = os.open(top / "large", os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, size)
        for _ in range(count):
            assert transfer(fd, [buffer], 0) == size
        os.close(fd)
    return work


def read_small_files(top: Path, count: int) -> None:
    for number in range(count):
        fd = os.open(top / f"0/file{number}", os.O_RDONLY)
        assert len(os.read(fd, MIB)) == 4 * KIB
        os.close(fd)


def counters(mount: Mount) -> dict[str, Counter[str]]:
    """Each side's totals. Bytes are those that the kernel copied for files, FUSE and sockets."""
    metrics = plaitfs("metrics").stdout
    totals: dict[str, Counter[str]] = {}
    for side, prefix, daemon in (("client", "plaitfs", mount),
                                 ("server", "plaitfsd", mount.server)):
        rdma = Counter({name: int(value) for name, value in re.findall(
            rf"^{prefix}_rdma_(\w+)_total\S* (\d+)$", metrics, re.M)})
        assert rdma, f"the metrics have no RDMA counters for the {side}"
        moved = re.findall(r"[rw]char: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text())
        totals[side] = Counter({"work requests": rdma["sends"] + rdma["reads"] + rdma["writes"],
                                "doorbells": rdma["doorbells"],
                                "KiB copied": sum(map(int, moved)) // KIB})
    # The kernel's count leaves out sockets, through which each side copies a TCP path's data.
    through_sockets = sum(path["read_bytes"] + path["written_bytes"]
                          for path in mount.paths() if path["transport"] == "tcp")
    for total in totals.values():
        total["KiB copied"] += through_sockets // KIB
    totals["client"]["requests"] = mount.ops().total()
    return totals


@contextmanager
def tracing(lab: Lab, daemon: Daemon, into: Counter[str]) -> Iterator[None]:
    """Count the system calls that do work, leaving out those that wait or poll."""
    summary = lab.directory() / "summary"
    tracer = lab.spawn(["strace", "-f", "-c", "-U", "name,calls", "-o", summary, "-p", daemon.pid])
    tracer.wait_for_log("attached")
    yield
    tracer.signal(signal.SIGINT)
    tracer.wait()
    into["system calls"] = sum(int(calls) for name, calls in re.findall(
        r"^(\w+) +(\d+)$", summary.read_text(), re.M) if name not in WAITING | {"total"})


def operations(lab: Lab, options: Options) -> None:
    """Requests, RDMA work and system calls for each operation, as client + server."""
    cases = {"4 KiB read": (direct(os.preadv, 4 * KIB), 300),
             "4 KiB write": (direct(os.pwritev, 4 * KIB), 300),
             "1 MiB read": (direct(os.preadv, MIB), 30),
             "1 MiB write": (direct(os.pwritev, MIB), 30),
             "open, read, close 4 KiB": (read_small_files, 200)}
    server = lab.server()
    (server.directory / "large").write_bytes(bytes(MIB))
    make_files(server.directory, 200, per_directory=200, data=bytes(4 * KIB))
    # Heartbeats would be counted too, so they are made rare.
    mount = lab.mount(server, paths=server.listen[:1], heartbeat="5s", path_timeout="20s")
    print(f"  {'':24}" + "".join(f"{column:>18}" for column in COLUMNS))
    for name, (work, count) in cases.items():
        os.listdir(mount / "0")
        before = counters(mount)
        work(mount.path, count)
        used = {side: after - before[side] for side, after in counters(mount).items()}
        # Apart, since tracing slows each side and so changes what is batched.
        mount.remount()
        os.listdir(mount / "0")
        with tracing(lab, mount, used["client"]), tracing(lab, server, used["server"]):
            work(mount.path, count)
        mount.remount()
        cells = [" + ".join(f"{used[side][column] / count:,.1f}" for side in used
                            if column != "requests" or side == "client") for column in COLUMNS]
        print(f"  {name:24}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
