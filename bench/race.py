"""The same work on several file systems, in one run.

Every row starts on a new mount, so the client's cache is cold and the server's is warm. Writes are
timed through close(). Rounds are interleaved, and the table shows medians.
"""

import contextlib
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from common import MIB, Options, expect_count, figure, fio, make_files, seconds_for, shell
from harness import IN_GUEST, Lab, noise, opened
from peers import DEFAULT, HOST, SYSTEMS, until_it_works

PAGE = 4096
# Gives the directory to work in, on a cold mount.
Fresh = Callable[[], contextlib.AbstractContextManager[Path]]


class Work:
    """The rows. Each returns its rate; later ones use what earlier ones wrote."""

    def __init__(self, scratch: Path, options: Options) -> None:
        self.mebibytes, self.files, self.seconds = (
            (16, 100, 1) if options.small else (64, 300, 4) if IN_GUEST else (1024, 3000, 2))
        self.archive = scratch / "tree.tar"
        make_files(scratch / "tree", self.files, data=noise(PAGE))
        shell("tar cf tree.tar --sort=name tree", scratch)
        self.rows: dict[str, Callable[[Path], float]] = {
            "stream write MiB/s": self.stream_write,
            "stream read MiB/s": lambda top: self.stream_read(top, ""),
            "1M direct read MiB/s": lambda top: self.stream_read(top, "iflag=direct"),
            "4k direct read, depth 1 /s": lambda top: self.random_read(top, "psync", 1),
            "4k direct read, depth 32 /s": lambda top: self.random_read(top, "libaio", 32),
            "4k buffered write /s": self.random_write,
            "unpack 4k files /s": lambda top: self.each_file(
                top, f"tar xf {self.archive} --no-same-owner"),
            "list and stat files /s": lambda top: self.each_file(
                top, f"find tree -type f -size {PAGE}c | wc -l", self.files),
            "read 4k files /s": lambda top: self.each_file(
                top, "find tree -type f -exec cat {} + | wc -c", self.files * PAGE),
            "remove files /s": lambda top: self.each_file(top, "rm -r tree"),
        }

    def stream_write(self, top: Path) -> float:
        return self.mebibytes / seconds_for(
            lambda: shell(f"dd if=/dev/zero of=big bs=1M count={self.mebibytes}", top))

    def stream_read(self, top: Path, flags: str) -> float:
        assert (top / "big").stat().st_size == self.mebibytes * MIB
        return self.mebibytes / seconds_for(
            lambda: shell(f"dd if=big of=/dev/null bs=1M {flags}", top))

    def random_read(self, top: Path, engine: str, depth: int) -> float:
        job, = fio("--name=read", "--filename=big", f"--size={self.mebibytes}m", "--rw=randread",
                   "--bs=4k", "--direct=1", f"--ioengine={engine}", f"--iodepth={depth}",
                   f"--runtime={self.seconds}", directory=top)
        return float(job["read"]["iops"])

    def random_write(self, top: Path) -> float:
        offsets = random.Random(0).sample(range(0, self.mebibytes * MIB, PAGE), 4 * self.files)
        page = noise(PAGE)

        def write() -> None:
            with opened(top / "big", os.O_WRONLY) as fd:
                for offset in offsets:
                    os.pwrite(fd, page, offset)
        return len(offsets) / seconds_for(write)

    def each_file(self, top: Path, command: str, prints: int | None = None) -> float:
        return self.files / seconds_for(
            lambda: expect_count(command, top, prints) if prints else shell(command, top))


def measure(work: Work, systems: dict[str, Fresh], rounds: int) -> dict[str, dict[str, float]]:
    rates: dict[str, dict[str, list[float]]] = {row: {} for row in work.rows}
    for number in range(1, rounds + 1):
        for name, fresh in systems.items():
            print(f"round {number} of {rounds}: {name}", file=sys.stderr)
            for row, action in work.rows.items():
                with fresh() as top:
                    rates[row].setdefault(name, []).append(action(top))
            with fresh() as top:
                (top / "big").unlink()
            os.sync()
    return {row: {name: statistics.median(runs) for name, runs in by_name.items()}
            for row, by_name in rates.items()}


def print_table(medians: dict[str, dict[str, float]], peers: list[str]) -> None:
    names = list(next(iter(medians.values())))
    ratios = {row: rates["plaitfs"] / max(rates[peer] for peer in peers)
              for row, rates in medians.items() if peers and "plaitfs" in names}
    print(" " * 28 + "".join(f"{name:>12}" for name in names) + ("  /best peer" if ratios else ""))
    for row, rates in medians.items():
        print(f"{row:28}" + "".join(f"{rates[name]:12,.0f}" for name in names)
              + (f"{ratios[row]:11.2f}x" if ratios else ""))
    if ratios:
        print(f"against each row's best peer: geometric mean "
              f"{statistics.geometric_mean(ratios.values()):.2f}x, "
              f"worst {min(ratios.values()):.2f}x")


def mounter(command: str, point: Path) -> Fresh:
    @contextlib.contextmanager
    def fresh() -> Iterator[Path]:
        until_it_works(f"{command} {point} && mountpoint {point}")
        try:
            (point / "work").mkdir(exist_ok=True)
            yield point / "work"
        finally:
            until_it_works(f"umount {point}")
    return fresh


def mounters(lab: Lab, names: list[str]) -> dict[str, Fresh]:
    if not IN_GUEST:
        shell(f"ip address replace {HOST}/32 dev lo")
    systems = {}
    for name in names:
        if missing := [program for program in SYSTEMS[name].programs if not shutil.which(program)]:
            print(f"leaving out {name}: no {missing[0]}; run scripts/deps bench", file=sys.stderr)
        else:
            systems[name] = mounter(SYSTEMS[name].serve(lab, lab.directory()), lab.directory())
    return systems


def race(lab: Lab, options: Options) -> None:
    """Throughput and metadata rates, beside other file systems."""
    systems = mounters(lab, options.systems or DEFAULT)
    print_table(measure(Work(lab.directory(), options), systems, options.rounds),
                [name for name in systems if SYSTEMS[name].is_peer])


def encryption(lab: Lab, options: Options) -> None:
    """The race with encryption, against plaitfs without it and sshfs with it."""
    systems = mounters(lab, ["plaitfs", "encrypted"] + ([] if IN_GUEST else ["ssh"]))
    medians = measure(Work(lab.directory(), options), systems, options.rounds)
    print_table(medians, [])
    for row, rates in medians.items():
        figure(f"{row}, of the rate without", 100 * rates["encrypted"] / rates["plaitfs"], "%",
               at_least=50 if "MiB" in row else 80)
    for row, rates in medians.items():
        if "ssh" in rates:
            figure(f"{row}, against sshfs", rates["encrypted"] / rates["ssh"], "times", at_least=2)


def race_at(parent: Path, remount: str | None, options: Options) -> None:
    """The race's rows, in a new directory under parent."""
    @contextlib.contextmanager
    def fresh() -> Iterator[Path]:
        if remount:
            shell(remount)
        else:
            for path in filter(Path.is_file, Path(top).rglob("*")):
                with opened(path, os.O_RDONLY) as fd:
                    os.fsync(fd)
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        yield Path(top)

    if not remount:
        print("without --remount, names and attributes stay cached between rows", file=sys.stderr)
    with (tempfile.TemporaryDirectory() as scratch,
          tempfile.TemporaryDirectory(prefix="plaitfs-bench.", dir=parent) as top):
        print_table(measure(Work(Path(scratch), options), {"rate": fresh}, options.rounds), [])
