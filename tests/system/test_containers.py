"""B's client runs in a PID namespace of its own and is used from outside, as a container's is.

Every caller then has thread id 0, so the client cannot tell the kernel's second try at a call from
another program's first.
"""

import errno
import os
import time
from pathlib import Path

import pytest

import sharing
from harness import fails_with, opened
from sharing import Background, before_the_notice, briefly_and_at_length, meanwhile, turns_for, warm
from test_coherence import swap_directory, swap_symlink
from test_stale_names import CALLS, check_rotation, check_swap

pair_lab = sharing.pair_lab


@pytest.fixture
def pair(pair_lab):
    yield from sharing.open_pair(pair_lab, contained=True)


@pytest.mark.also_in_guest
@pytest.mark.parametrize("call", ["overwrite", "truncate", "chmod"])
def test_rotated_log_is_left_alone_after_a_refused_open_of_another_file(pair, call):
    (pair.stored / "gone").write_text("gone")
    warm(pair.b / "gone")
    with fails_with(errno.ENOENT):
        before_the_notice(pair.mount_b, (pair.a / "gone").unlink, (pair.b / "gone").read_text)
    check_rotation(pair, CALLS[call])


# For seconds after a refusal no link is cached, so each case with a link takes that long to set up.
@pytest.mark.parametrize("swap, call", [
    (swap_symlink, "overwrite"),
    *((swap_directory, call) for call in ("overwrite", "truncate", "unlink", "rename"))])
def test_old_tree_is_left_alone_after_a_swap(pair, swap, call):
    check_swap(pair, swap, CALLS[call])


def test_refusal_of_another_caller_does_not_fail_a_retry(pair):
    """The reader is refused too, since any walk may have used the link."""
    def read_soon():
        time.sleep(0.02)
        return (pair.b / "new/sub/file").read_text()

    def overwrite(path):
        reader = Background(read_soon)
        path.write_text("written")
        assert reader.result() in ("new file", "", "written")

    check_swap(pair, swap_symlink, overwrite)


@briefly_and_at_length(1)
def test_file_that_is_replaced_all_the_time_always_opens_whole(pair, seconds):
    def publish(version):
        (pair.a / "new").write_bytes(b"%7d" % version * (1 + version % 7 * 400))
        (pair.a / "new").rename(pair.a / "file")

    def read():
        data = (pair.b / "file").read_bytes()
        assert data == data[:7] * (1 + int(data[:7]) % 7 * 400)

    publish(0)
    with meanwhile(read, read, read):
        for version in turns_for(seconds):
            publish(version)


@briefly_and_at_length(1)
def test_growing_log_always_opens_for_appending(pair, seconds):
    def append(top, line):
        with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            os.write(fd, line)

    with meanwhile(lambda: append(pair.a, b"a\n"), lambda: append(pair.b, b"b\n")):
        for turn in turns_for(seconds):
            append(pair.b, b"counted\n")
    lines = (pair.stored / "log").read_text().splitlines()
    assert set(lines) == {"a", "b", "counted"} and lines.count("counted") == turn + 1


def test_moved_file_can_be_opened_again_through_proc(pair):
    def change():
        (pair.a / "file").write_text("much longer")
        (pair.a / "file").rename(pair.a / "moved")

    (pair.a / "file").write_text("short")
    with opened(pair.b / "file") as fd:
        again = Path(f"/proc/self/fd/{fd}")
        assert before_the_notice(pair.mount_b, change, again.read_text) == "much longer"
        assert again.read_text() == "much longer"


@briefly_and_at_length(1)
def test_calls_succeed_while_directories_vanish_elsewhere(pair, seconds):
    def make_and_remove():
        (pair.a / "gone").mkdir()
        assert (pair.b / "gone").exists()
        (pair.a / "gone").rmdir()

    (pair.stored / "sub").mkdir()
    path = pair.b / "sub/file"
    with meanwhile(make_and_remove):
        for _ in turns_for(seconds):
            path.write_text("text")
            assert path.read_text() == "text"
            path.chmod(0o600)
            path.rename(path.with_name("moved")).unlink()
