#!/usr/bin/env python3
"""Load a checkpoint, saved as a directory of .npy files, into NumPy arrays.

    load_checkpoint.py DIR
"""

import sys
from pathlib import Path
from typing import Any

import numpy

import plaitfs


def load(path: Path) -> Any:
    layout = numpy.load(path, mmap_mode="r")  # This reads the header alone.
    array = numpy.empty_like(layout, subok=False)
    flat = array.reshape(-1, order="A").view(numpy.uint8)
    if plaitfs.read_into(path, flat, layout.offset) != array.nbytes:
        raise EOFError(f"{path} is cut short")
    return array


def main() -> None:
    for path in sorted(Path(sys.argv[1]).glob("*.npy")):
        array = load(path)
        print(f"{path.stem}: {array.dtype} {array.shape}, sum {array.sum():g}")


if __name__ == "__main__":
    main()
