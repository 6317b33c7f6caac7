"""What a history is made of, and what running one records.

A history is a list of rounds, with a barrier after each. Within a round, each program takes its
own steps in order, beside the other programs. Every write stores one byte value, its tag, which no
other write of the history uses. So each byte that is read names the write that it came from.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A site is a place where programs run: A and B are mounts with cache=auto.
MOUNTS = "ABC"
LOOSE = "C"
LOCAL = "L"  # The exported directory itself, on the server.
SITES = MOUNTS + LOCAL
# Programs 1 and 2 of each site run as the user who owns the files, and program 3 as another.
PROGRAMS = [site + number for site in SITES for number in "123"]

PAGE = 4096
SPAN = 32 * PAGE  # No file grows past this size.

Runs = list[tuple[int, int]]  # Bytes, as pairs of a value and how often it repeats.


class Step(NamedTuple):
    """One call. `op` names a method of calls.Calls, which says what the other fields mean."""

    program: str
    op: str
    fd: str = ""
    name: str = ""
    to: str = ""
    how: str = ""
    offset: int = 0
    length: int = 0
    value: int = 0

    @property
    def site(self) -> str:
        return self.program[0]

    def has(self, *words: str) -> bool:
        """Whether `how`, which is words joined by "+", has any of these."""
        return any(word in words for word in self.how.split("+"))


class Stop(NamedTuple):
    """Holds up a mount or a program, beginning after_ms into a round."""

    target: str
    how: str  # "signal" or "quota"
    after_ms: int
    for_ms: int


@dataclass
class Round:
    steps: list[Step] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)


@dataclass
class History:
    seed: int
    scene: str
    rounds: list[Round]


class Event(NamedTuple):
    """A step that was taken. The times are of CLOCK_MONOTONIC, which all processes share."""

    step: Step
    place: tuple[int, int]  # The round's index, and the step's index in the round.
    start: float
    end: float
    result: Any = None
    error: str = ""  # An errno's name, SQLite's message, HANG or CRASH.


HANG, CRASH = "a hang", "a crash"


class Period(NamedTuple):
    site: str
    start: float
    end: float


class Violation(NamedTuple):
    kind: str
    promise: str
    detail: str
    event: Event
