"""The ring beside the mount, and beside what else goes round FUSE. All as an ordinary user."""

import json
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from common import MIB, PATIENCE_S, Options, figure, fio, make_files, shell
from harness import IN_GUEST, USER, Lab, Rail, noise, plaitfs, program, run, sandbox, wait_until
from peers import HOST
from race import Fresh, mounters

PYTHON_READER = """
import plaitfs, sys, time
way, top, names = *sys.argv[1:], sys.stdin.read().split()
began = time.perf_counter()
def read(name):
    with open(f"{top}/{name}", "rb", buffering=0) as file:
        return file.read()
size = sum(map(len, plaitfs.read_files(top, names) if way == "ring" else map(read, names)))
assert size == 4096 * len(names)
print(len(names) / (time.perf_counter() - began))
"""
DATA_ROWS = ["write", "read", "random_read_1", "random_read_32"]


def data_rows(fresh: Fresh, options: Options) -> dict[tuple[str, str], float]:
    """The figures of plaitfs bench, by row and way."""
    with fresh() as top:
        top.chmod(0o777)
        shown = plaitfs("bench", top, "--json", f"--size={options.size(1024, 64)}M", "--time=2s",
                        user=USER, timeout=PATIENCE_S).stdout
    return {(row["name"], way): row[way] / (MIB if row["unit"] == "bytes/s" else 1)
            for row in json.loads(shown)["rows"] for way in ("mount", "ring") if row[way]}


def cold_files(fresh: Fresh, names: list[str], command: list[object], way: str) -> float:
    with fresh() as top:
        return float(run([*command, way, top], input="\n".join(names), user=USER,
                         env={"PYTHONPATH": str(sandbox.python_package())},
                         timeout=PATIENCE_S).stdout)


def libgfapi(fresh: Fresh, options: Options) -> float:
    """The better of its two interfaces."""
    size = options.size(1024, 64)
    with fresh() as top:
        shell(f"test -e big || dd if=/dev/zero of=big bs=1M count={size}", top)
    jobs = [fio("--name=read", "--filename=work/big", f"--size={size}m", "--rw=randread", "--bs=4k",
                "--runtime=2", "--thread", "--direct=1", f"--ioengine={engine}", "--volume=bench",
                f"--brick={HOST}", "--iodepth=32")[0] for engine in ("gfapi", "gfapi_async")]
    return max(float(job["read"]["iops"]) for job in jobs)


def ib_write_bw(lab: Lab) -> float:
    """In MiB/s, with the ring's size and depth."""
    words = ["ib_write_bw", "--rdma_cm", "--size", MIB, "--tx-depth=8", "--iters=64",
             "--CPU-freq", "--output=bandwidth"]
    listener = lab.spawn(words)
    wait_until(lambda: "LISTEN" in shell("rdma resource show cm_id | grep ib_write_bw || :"))
    rate = float(run([*words, Rail(0).address], timeout=PATIENCE_S).stdout.split()[-1])
    listener.wait()
    return rate


def ring(lab: Lab, options: Options) -> None:
    """The ring against the mount, and against libgfapi or, with --rdma, NFS and ib_write_bw."""
    peer = "nfs" if IN_GUEST else "glusterfs"
    systems = mounters(lab, [peer, "plaitfs"])
    ours, store = systems["plaitfs"], lab.servers[-1].directory
    names = make_files(store / "work", options.size(20_000, 300), data=noise(4096))
    random.Random(0).shuffle(names)
    readers: dict[str, list[object]] = {"C": [program("bench/read_files")],
                                        "Python": [Path(sys.executable), "-c", PYTHON_READER]}
    runs: dict[tuple[str, str], list[float]] = defaultdict(list)
    for number in range(1, options.rounds + 1):
        print(f"round {number} of {options.rounds}", file=sys.stderr)
        for key, rate in data_rows(ours, options).items():
            runs[key].append(rate)
        for language, command in readers.items():
            for way in ("mount", "ring"):
                shell("chmod -R a+r .", store)  # The server forgets what it knows of the files.
                runs[language, way].append(cold_files(ours, names, command, way))
        if peer in systems and IN_GUEST:
            for (row, _), rate in data_rows(systems[peer], options).items():
                runs[row, "NFS"].append(rate)
            runs["read", "ib_write_bw"].append(ib_write_bw(lab))
        elif peer in systems:
            runs["random_read_32", "libgfapi"].append(libgfapi(systems[peer], options))

    def median(row: str, way: str) -> float:
        return statistics.median(runs[row, way])

    targets = {("random_read_32", "mount"): 2, ("read", "mount"): 1.3, ("C", "mount"): 5,
               ("Python", "mount"): 5, ("random_read_32", "libgfapi"): 3,
               ("read", "ib_write_bw"): 0.9, **{(row, "NFS"): 1.5 for row in DATA_ROWS}}
    for row in [*DATA_ROWS, *readers]:
        title = f"cold files from {row}" if row in readers else row
        figure(f"{title}: ring", median(row, "ring"), "MiB/s" if row in DATA_ROWS[:2] else "/s")
        for way in [way for name, way in runs if name == row and way != "ring"]:
            figure(f"  against {way}, {median(row, way):,.0f}",
                   median(row, "ring") / median(row, way), "x", at_least=targets.get((row, way)))
