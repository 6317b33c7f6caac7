"""Lists in /proc, whose entries come and go while they are read."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def read_each(directory: str, read: Callable[[Path], T]) -> dict[int, T]:
    """read(entry) for each descriptor, thread or process in a directory of /proc, by its number.

    One that ends between the listing and the reading is left out, as a later listing would leave
    it out. Any other error is raised, and so is the absence of the directory itself.
    """
    found = {}
    for entry in Path(directory).iterdir():
        if entry.name.isdigit():
            try:
                found[int(entry.name)] = read(entry)
            except (FileNotFoundError, ProcessLookupError):
                continue
    return found
