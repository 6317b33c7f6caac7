"""What the benchmarks share."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import IN_GUEST, run

MIB = 1 << 20
PATIENCE_S = 1800


@dataclass
class Options:
    rounds: int
    small: bool
    systems: list[str]

    def size(self, full: int, small: int) -> int:
        return small if self.small or IN_GUEST else full


def figure(label: str, value: float, unit: str, *, at_most: float | None = None,
           at_least: float | None = None) -> None:
    line = f"  {label:56}{value:10,.{0 if value >= 100 else 2}f} {unit:6}"
    if at_most is not None:
        line += f"at most {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        line += f"at least {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    print(line.rstrip(), flush=True)


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def shell(command: str, directory: Path | None = None) -> str:
    return run(command, cwd=directory, timeout=PATIENCE_S).stdout


def expect_count(command: str, directory: Path, wanted: int) -> None:
    """Run a command that prints how much work it did, which must be all of it."""
    found = int(shell(command, directory))
    assert found == wanted, f"{command}: found {found}, wanted {wanted}"


def fio(*arguments: str, directory: Path | None = None) -> Any:
    """Run fio, and return the report of each job."""
    report = run(["fio", "--output-format=json", "--fallocate=none", "--invalidate=0", *arguments],
                 cwd=directory, timeout=PATIENCE_S).stdout
    return json.loads(report[report.index("{"):])["jobs"]


def make_files(top: Path, count: int, per_directory: int = 100, data: bytes = b"") -> list[str]:
    """Make files in numbered directories under top, and return their relative names."""
    names = [f"{number // per_directory}/file{number}" for number in range(count)]
    for number, name in enumerate(names):
        if number % per_directory == 0:
            (top / name).parent.mkdir(parents=True)
        fd = os.open(f"{top}/{name}", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(fd, data)
        os.close(fd)
    return names
