#!/usr/bin/env python3
"""One shuffled pass over a directory of samples, by four worker processes.

    data_loader.py DIR

With PyTorch, the same loop goes in the __iter__ of an IterableDataset.
"""

import multiprocessing
import random
import sys
import zlib
from pathlib import Path

import plaitfs

WORKERS = 4


def work(directory: Path, names: list[str]) -> int:
    """A checksum stands in for decoding and training."""
    return sum(zlib.crc32(sample) for sample in plaitfs.read_files(directory, names))


def main() -> None:
    directory = Path(sys.argv[1])
    names = [str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()]
    random.shuffle(names)
    with multiprocessing.Pool(WORKERS) as pool:
        sums = pool.starmap(work, [(directory, names[n::WORKERS]) for n in range(WORKERS)])
    way = "the ring" if plaitfs.uses_ring(directory) else "plain reads"
    print(f"{len(names)} samples by {way}, checksum {sum(sums)}")


if __name__ == "__main__":
    main()
