"""Whether a file can have shown a given byte, or its end, at a given offset."""

from collections.abc import Iterator
from typing import NamedTuple

from .model import Change, File
from .promises import HELD_BYTES, View, precedes
from .steps import Runs


class Problem(NamedTuple):
    kind: str
    promise: str
    detail: str


class Contents:
    """A file's bytes, in one call's view."""

    def __init__(self, file: File, view: View) -> None:
        self.view = view
        self.changes = [change for change in file.data if change.start < view.end]

    def check_read(self, offset: int, length: int, runs: Runs) -> Problem | None:
        position = offset
        for value, count in runs:
            for at in self._pieces(position, position + count):
                # A mapping shows zeros past the end of the file, in its last page.
                if value == 0 and self.view.how == "mapped" and not self._check_end(at):
                    continue
                if problem := self._check_tag(at, value) if value else self._check_zero(at):
                    return problem
            position += count
        return self._check_end(position) if position < offset + length else None

    def check_size(self, size: int) -> Problem | None:
        if problem := self._check_end(size):
            return problem._replace(kind="old size")
        if size:
            problems = [*(self._check_tag(size - 1, change.value)
                          for change in self._covering(size - 1) if change.value),
                        self._check_zero(size - 1)]
            if problems[0] and all(problems):
                return Problem("old size", problems[0].promise, f"the file is shorter than {size}")
        return None

    def check_hole(self, first: int, last: int) -> Problem | None:
        for at in self._pieces(first, last):
            if (problem := self._check_end(at)) and self._check_zero(at):
                if any(change.value for change in self._covering(at)):
                    return Problem("SEEK_DATA skips data", problem.promise, f"byte {at} is data")
        return None

    def _pieces(self, first: int, last: int) -> Iterator[int]:
        """One offset from each stretch whose bytes have all had the same changes."""
        edges = {first}
        edges.update(int(edge) for change in self.changes for edge in (change.first, change.last)
                     if edge < last)
        return (edge for edge in sorted(edges) if first <= edge < last)

    def _covering(self, at: int) -> list[Change]:
        """The writes and truncations of this byte, latest first."""
        return [change for change in reversed(self.changes) if change.first <= at < change.last]

    def _hider(self, old: Change, newer: list[Change],
               as_size: bool = False) -> tuple[Change, str] | None:
        """A change that came after the old one and that the call must see, and by what promise."""
        for change in newer:
            if precedes(old, change) and (promise := self.view.sees(change, as_size)):
                return change, promise
        return None

    def _missed(self, kind: str, at: int, found: str, hider: tuple[Change, str]) -> Problem:
        change, promise = hider
        if change.how == "mapped" and change.stored < self.view.start and kind != "short read":
            kind = "lost mapped write" + (" under a lock" if change.lock else "")
        what = f"write of tag {change.value}" if change.value else f"truncation to {change.first}"
        return Problem(kind, promise, f"byte {at} is {found}, in spite of {change.site}'s {what}")

    def _check_tag(self, at: int, tag: int) -> Problem | None:
        covering = self._covering(at)
        write = next((change for change in covering if change.value == tag), None)
        if not write:
            return Problem("foreign bytes", HELD_BYTES, f"nobody wrote tag {tag} at byte {at}")
        hider = self._hider(write, covering)
        return hider and self._missed("old bytes", at, f"tag {tag}", hider)

    def _growths(self, at: int) -> list[Change]:
        """The changes that leave a hole at this byte if the file ends before it."""
        return [change for change in self.changes if change.first > at]

    def _check_end(self, at: int) -> Problem | None:
        covering, growths = self._covering(at), self._growths(at)
        hiders = []
        for cut in (change for change in covering if change.value is None):
            if not (hider := self._hider(cut, covering + growths, as_size=True)):
                return None
            hiders.append(hider)
        return self._missed("short read", at, "past the end", hiders[0])

    def _check_zero(self, at: int) -> Problem | None:
        covering = self._covering(at)
        growths = [change for change in self._growths(at) if change.how != "append"]
        writes = [change for change in covering if change.value]
        problem = None
        for cut in (change for change in covering if change.value is None):
            if any(not precedes(growth, cut)
                   and not any(precedes(cut, write) and precedes(write, growth) for write in writes)
                   for growth in growths):
                if not (hider := self._hider(cut, covering)):
                    return None
                problem = problem or self._missed("old hole", at, "NUL", hider)
        return problem or Problem("NUL bytes", HELD_BYTES, f"byte {at} is NUL, but was no hole")
