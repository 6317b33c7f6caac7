"""A load in which any operation that is lost, or done twice, shows.

A repeated mkdir, create, rename or removal fails. A repeated append leaves a second record. A write
that lands late, or takes another request's buffer, leaves a block that does not match its number.
"""

import errno
import mmap
import os
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from .checks import assert_same, opened
from .mount import Mount
from .process import wait_until
from .program import Pause, Program
from .sandbox import IN_GUEST

KEPT = 20  # Older directories and files are removed, so that a long run stays small.
BLOCK_SIZE = (64 if IN_GUEST else 384) << 10
BLOCKS = 8


def _block(number: int) -> bytes:
    return b"%015d\n" % number * (BLOCK_SIZE // 16)


class Load:
    """Runs during a `with` block, at the end of which the server's files are checked.

    pause_s     between one worker's operations
    crashes     the server may be killed, so a mutation may give EIO; `unknown` counts those
    """

    def __init__(self, mount: Mount, pause_s: float = 0, crashes: bool = False) -> None:
        self.top = mount / f"load{time.monotonic_ns()}"
        self.stored = mount.server.directory / self.top.name
        self.pause_s, self.crashes = pause_s, crashes
        self.workers: dict[str, Callable[[str, int], None]] = {
            "append-a": self._append, "append-b": self._append, "mkdir": self._mkdir,
            "rename": self._rename, "create": self._create, "buffered": self._write,
            "direct": self._write}
        self.unknown = 0
        self._files: dict[str, int] = {}
        self._counts = memoryview(mmap.mmap(-1, 8 * len(self.workers))).cast("Q")
        self._stop = mmap.mmap(-1, 1)

    def __enter__(self) -> "Load":
        self._program = Program(self._run)
        self.advance()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._program:
            if not failure:
                self._stop[0] = 1
                self.unknown = self._program.wait(60)
                self._check()

    @property
    def operations(self) -> int:
        return sum(self._counts)

    def advance(self, steps: int = 2, timeout: float = 20) -> None:
        """Wait until every worker has begun and finished something new."""
        before = list(self._counts)

        def advanced() -> bool:
            if self._program.has_news():
                self._program.wait()
            return all(now >= then + steps for now, then in zip(self._counts, before))
        wait_until(advanced, "the load to go on", timeout)

    def _run(self, _: Pause) -> int:
        self.top.mkdir()
        for name in ("mkdir", "create", "rename", "rename/0"):
            (self.top / name).mkdir()
        for name in ("append-a", "append-b"):
            self._files[name] = os.open(self.top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for name, flags in (("buffered", 0), ("direct", os.O_DIRECT)):
            self._files[name] = os.open(self.top / name, os.O_RDWR | os.O_CREAT | flags)
        pool = ThreadPoolExecutor(len(self.workers))
        runs = [pool.submit(self._work, index, name) for index, name in enumerate(self.workers)]
        for run in wait(runs, return_when=FIRST_EXCEPTION).done:
            run.result()
        for fd in self._files.values():
            os.close(fd)
        return self.unknown

    def _work(self, index: int, name: str) -> None:
        while not self._stop[0]:
            self.workers[name](name, self._counts[index])
            self._counts[index] += 1
            time.sleep(self.pause_s)

    def _once(self, action: Callable[[], object], happened: Callable[[], bool]) -> None:
        while True:
            try:
                action()
                return
            except OSError as error:
                if error.errno != errno.EIO or not self.crashes:
                    raise
            self.unknown += 1
            if happened():
                return

    def _append(self, name: str, number: int) -> None:
        record = f"{name} {number}\n".encode()
        self._once(lambda: os.write(self._files[name], record),
                   lambda: record in (self.stored / "log").read_bytes())

    def _make_and_remove(self, name: str, number: int, make: Callable[[Path], None],
                         remove: Callable[[Path], None]) -> None:
        new, old = f"{name}/{number}", f"{name}/{number - KEPT}"
        self._once(lambda: make(self.top / new), (self.stored / new).exists)
        if number >= KEPT:
            self._once(lambda: remove(self.top / old), lambda: not (self.stored / old).exists())

    def _mkdir(self, name: str, number: int) -> None:
        self._make_and_remove(name, number, os.mkdir, os.rmdir)

    def _create(self, name: str, number: int) -> None:
        self._make_and_remove(name, number, lambda path: path.touch(exist_ok=False), os.unlink)

    def _rename(self, name: str, number: int) -> None:
        old, new = f"{name}/{number}", f"{name}/{number + 1}"
        self._once(lambda: os.rename(self.top / old, self.top / new), (self.stored / new).exists)

    def _write(self, name: str, number: int) -> None:
        offset = number % BLOCKS * BLOCK_SIZE
        with mmap.mmap(-1, BLOCK_SIZE) as aligned:
            if number >= BLOCKS and name == "direct":
                assert os.preadv(self._files[name], [aligned], offset) == BLOCK_SIZE
                assert_same(aligned[:], _block(number - BLOCKS), "a block read back")
            aligned[:] = _block(number)
            assert os.pwrite(self._files[name], aligned, offset) == BLOCK_SIZE
        if number % BLOCKS == BLOCKS - 1 and name == "buffered":
            os.close(os.dup(self._files[name]))  # Waits for the writes, and reports their errors.
            self._check_blocks(name, number + 1)

    def _check_blocks(self, name: str, count: int) -> None:
        with opened(self.stored / name, os.O_RDONLY) as fd:
            for number in range(max(0, count - BLOCKS), count):
                assert_same(os.pread(fd, BLOCK_SIZE, number % BLOCKS * BLOCK_SIZE), _block(number),
                            f"{name} block {number}")

    def _check(self) -> None:
        counts = dict(zip(self.workers, self._counts))
        seen = {"append-a": 0, "append-b": 0}
        with open(self.stored / "log") as log:
            for record in log:
                name = record.split(" ")[0]
                assert record == f"{name} {seen.get(name)}\n", f"{record!r} after {seen}"
                seen[name] += 1
        assert seen == {name: counts[name] for name in seen}, f"{seen} of {counts}"
        for name in ("mkdir", "create"):
            found = sorted(map(int, os.listdir(self.stored / name)))
            assert found == list(range(max(0, counts[name] - KEPT), counts[name])), (name, found)
        assert os.listdir(self.stored / "rename") == [str(counts["rename"])]
        for name in ("buffered", "direct"):
            self._check_blocks(name, counts[name])
