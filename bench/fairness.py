"""What one mount's flood does to another's small calls, and what sharing costs the flood."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from common import MIB, Options, figure, fio
from harness import Lab, Mount, wait_until

PAUSE_S = 0.002


def open_p99_ms(mount: Mount, seconds: float) -> float:
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        start = time.perf_counter()
        fd = os.open(mount / "small", os.O_RDONLY)
        times.append(time.perf_counter() - start)
        os.close(fd)
        time.sleep(PAUSE_S)
    return sorted(times)[len(times) * 99 // 100] * 1000


def flood_mib_per_s(mount: Mount, kind: str, size_mib: int, seconds: float) -> float:
    job, = fio("--name=flood", "--filename=large", f"--rw={kind}", "--bs=1M", "--direct=1",
               "--ioengine=libaio", "--iodepth=64", f"--size={size_mib}M", "--time_based",
               f"--runtime={int(seconds * 1000)}ms", directory=mount.path)
    return float(job[kind]["bw_bytes"]) / MIB


def fairness(lab: Lab, options: Options) -> None:
    """The 99th percentile of open, beside another mount's 1 MiB direct I/O at depth 64."""
    size_mib, seconds = options.size(512, 64), options.size(40, 3) / 10
    server = lab.server(directory=lab.tmpfs(size="1g"), settings={"threads": 1})
    busy, other = lab.mount(server), lab.mount(server)
    (server.directory / "small").write_text("text")
    (server.directory / "large").write_bytes(bytes(size_mib * MIB))
    for kind in ("read", "write"):
        rounds = []
        for _ in range(options.rounds):
            quiet = open_p99_ms(other, seconds)
            alone = flood_mib_per_s(busy, kind, size_mib, seconds)
            before = busy.ops()[kind]
            with ThreadPoolExecutor(1) as thread:
                flood = thread.submit(flood_mib_per_s, busy, kind, size_mib, seconds)
                wait_until(lambda: busy.ops()[kind] > before, "the flood to begin")
                loud = open_p99_ms(other, seconds * 0.9)
            rounds.append((quiet, loud, loud / quiet, alone, 100 - 100 * flood.result() / alone))
        quiet, loud, ratio, alone, cost = (float(statistics.median(row)) for row in zip(*rounds))
        figure("open, quiet", quiet, "ms")
        figure(f"open, beside a flood of {kind}s", loud, "ms")
        figure("  against quiet", ratio, "times", at_most=10)
        figure(f"flood of {kind}s, alone", alone, "MiB/s")
        figure("  lost beside the opens", cost, "%", at_most=10)
