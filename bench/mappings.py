"""What it costs that a file may be mapped for writing, and so has twins."""

import mmap
import os
import statistics
from pathlib import Path

from common import Options, figure, seconds_for
from harness import Lab, opened

MIB = 1 << 20


def read_twice(path: Path, flags: int, count: int) -> list[float]:
    with opened(path, flags) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return [seconds_for(lambda: sum(len(os.pread(fd, MIB, at * MIB)) for at in range(count)))
                for _ in range(2)]


def write(path: Path, block: bytes, count: int) -> None:
    with opened(path) as fd:
        for _ in range(count):
            os.write(fd, block)


def store(path: Path, block: bytes, count: int) -> None:
    with opened(path) as fd:
        os.ftruncate(fd, count * MIB)
        with mmap.mmap(fd, 0) as mapping:
            for _ in range(count):
                mapping.write(block)


def mappings(lab: Lab, options: Options) -> None:
    """Reading a file that is also open for writing, and filling one through a mapping."""
    count, block = options.size(256, 4), os.urandom(MIB)
    path = lab.mount(lab.server()) / "file"

    def measure() -> list[float]:
        written = seconds_for(lambda: write(path, block, count))
        reads = read_twice(path, os.O_RDONLY, count) + read_twice(path, os.O_RDWR, count)
        path.unlink()
        stored = seconds_for(lambda: store(path, block, count))
        path.unlink()
        return [*reads, written, stored]

    first, second, first_with_twins, second_with_twins, written, stored = (
        float(statistics.median(times))
        for times in zip(*(measure() for _ in range(options.rounds))))
    figure("speed of a first read: O_RDWR against O_RDONLY", first / first_with_twins, "x")
    figure("speed of a second read: O_RDWR against O_RDONLY", second / second_with_twins, "x",
           at_least=0.9)
    figure("speed of filling a file: a mapping against write", written / stored, "x")
