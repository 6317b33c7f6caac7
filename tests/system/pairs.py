"""Two mounts of a journalled disk, with 1 lane and with 4, in a directory that USER owns."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from conftest import open_lab
from harness import USER, acting_as, bystanders, wait_until
from harness.program import Program
from sharing import give_to_user, open_pair

QUIET_S = 1.2  # A file that changed in the last second is not cached.
QUIET_DATA = b"q" * 100
QUIET_FILES = 200


def open_disk_lab(config, lanes, **options):
    """A journal makes truncations and syncs wait, which widens races. The quiet files are made
    here so that they age together, and no later test waits for its own."""
    for lab in open_lab(config, lanes):
        disk = lab.disk()
        (disk / "quiet").mkdir()
        lab.quiet_names = [f"quiet/{number}" for number in range(QUIET_FILES)]
        for name in lab.quiet_names:
            (disk / name).write_bytes(QUIET_DATA)
        give_to_user(disk / "quiet")
        server = lab.server(directory=disk)
        for _ in range(2):
            lab.mount(server, **options)
        yield lab


@pytest.fixture(scope="module")
def disk_lab(request, lanes):
    yield from open_disk_lab(request.config, lanes)


@pytest.fixture
def pair(disk_lab):
    """As sharing.pair."""
    for pair in open_pair(disk_lab):
        give_to_user(pair.stored)
        wait_until(lambda: pair.a.stat().st_uid == pair.b.stat().st_uid == USER.uid, "the notice")
        pair.quiet_names = disk_lab.quiet_names
        yield pair


def file_in(pair, data):
    """A new file of USER's, as A, B and the server see it (a, b, stored)."""
    with bystanders.resting():  # They would have the mounts cache the first owner.
        (pair.stored / "file").write_bytes(data)
        give_to_user(pair.stored)
    return SimpleNamespace(a=pair.a / "file", b=pair.b / "file", stored=pair.stored / "file")


def quiet_file(pair):
    """As file_in, but the file holds QUIET_DATA and has not changed for over a second."""
    name = pair.quiet_names.pop()
    stored = pair.server.directory / name
    wait_until(lambda: time.time() > stored.stat().st_ctime + QUIET_S, "the file to be quiet")
    return SimpleNamespace(a=pair.mount_a / name, b=pair.mount_b / name, stored=stored)


def user_program(function):
    """A Program that runs as USER. Its last wait() gives a list that holds the result."""
    def main(pause):
        with acting_as(USER):
            return [function(pause)]
    return Program(main)


def in_step(*functions):
    """Run each function(barrier) as USER in a process of its own, and return their results. A
    call of barrier() returns when all have called it."""
    with contextlib.ExitStack() as stack:
        programs = [stack.enter_context(user_program(function)) for function in functions]
        while not any(results := [program.wait() for program in programs]):
            for program in programs:
                program.go_on()
    return [result for result, in results]
