"""The history checker: random programs on real mounts, judged by docs/consistency.md alone.

    steps.py      what a history is made of
    generate.py   makes one from a seed
    run.py        runs it, with calls.py for the system calls and stops.py to hold processes up
    check.py      judges each result: model.py finds the changes, promises.py says which of them a
                  call must see, and contents.py applies that to bytes and sizes
    text.py       prints a history, and reads one back
    search.py     does all that again and again

A replay takes the same steps between the same barriers. The kernel chooses the order within a
round, so a race can need many replays.
"""

import itertools
from collections.abc import Iterator

from .generate import generate
from .search import Search
from .steps import History
from .text import parse_history

__all__ = ["History", "Search", "parse_history", "random_histories"]


def random_histories(first_seed: int) -> Iterator[History]:
    return map(generate, itertools.count(first_seed))
