"""Whoever reads a file while it grows finds only what was written, and never zeros."""

import contextlib
import functools
import os

import pytest

import sharing
from harness import assert_same, opened
from sharing import briefly_and_at_length, meanwhile, turns_for

pair, pair_lab = sharing.pair, sharing.pair_lab
pytestmark = pytest.mark.also_in_guest

LARGE, SMALL = b"L" * (64 << 10), b"s" * 100


@briefly_and_at_length(1)
def test_program_on_the_server_finds_no_hole_behind_large_and_small_writes(pair, seconds):
    def read_the_tail():
        with (contextlib.suppress(FileNotFoundError),
              opened(pair.stored / "file", os.O_RDONLY) as fd):
            start = max(0, os.fstat(fd).st_size - 2 * len(LARGE))
            tail = os.pread(fd, 2 * len(LARGE), start)
            assert b"\0" not in tail, f"zeros at byte {start + tail.index(0)}"

    with meanwhile(read_the_tail):
        for _ in turns_for(seconds, at_least=2):
            with opened(pair.a / "file", os.O_WRONLY | os.O_CREAT) as fd:
                for data in [LARGE, SMALL] * 50:
                    os.write(fd, data)
            assert_same((pair.stored / "file").read_bytes(), (LARGE + SMALL) * 50)
            (pair.a / "file").unlink()


@briefly_and_at_length(1.5)
@pytest.mark.parametrize("flag", [os.O_APPEND, 0], ids=["appending", "in sequence"])
def test_followers_of_a_log_on_both_mounts_read_only_its_lines(pair, flag, seconds):
    line = b"a short line of the log, number %7d\n"

    def follow(fd, mount):
        start = os.lseek(fd, 0, os.SEEK_CUR)
        found = os.read(fd, 1 << 16)
        first, skipped = divmod(start, len(line % 0))
        lines = b"".join(line % (first + n) for n in range(len(found) // len(line % 0) + 2))
        assert_same(found, lines[skipped:skipped + len(found)], f"{mount}'s log from byte {start}")

    (pair.stored / "log").touch()
    with contextlib.ExitStack() as stack:
        readers = [functools.partial(follow, stack.enter_context(opened(top / "log", os.O_RDONLY)),
                                     name) for name, top in [("A", pair.a), ("B", pair.b)] * 3]
        with meanwhile(*readers), opened(pair.a / "log", os.O_WRONLY | flag) as fd:
            for turn in turns_for(seconds):
                os.write(fd, line % turn)
