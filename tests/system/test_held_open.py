"""What a mount holds open goes on showing changes, after any idling and after a restart."""

import contextlib
import os
import time

import pytest

import sharing
from conftest import open_lab
from harness import opened, wait_until

pair_lab = sharing.pair_lab
pytestmark = pytest.mark.also_in_guest

IDLE_S = 170  # Longer than a grant, and than the server remembers having given one.
NAMED = ["file", "linked file", "directory"]
WRITERS = ["mount", "local"]


def hold(stack, kind, written, seen):
    """Opens and reads an object in `seen`. Returns a check that changes it through `written`."""
    if kind == "directory":
        reader = stack.enter_context(opened(seen, os.O_RDONLY))
        for _ in range(2):
            assert os.listdir(reader) == ["file"]  # It rewinds the descriptor.

        def check_listing():
            (written / "new").touch()
            wait_until(lambda: sorted(os.listdir(reader)) == ["file", "new"], "the new name", 5)
        return check_listing

    reader = stack.enter_context(opened(seen / "file", os.O_RDONLY))
    writer = stack.enter_context(opened(written / "file"))
    if kind == "unlinked file":
        (written / "file").unlink()
        wait_until(lambda: os.fstat(reader).st_nlink == 0, "the removal")
    for _ in range(2):
        assert os.pread(reader, 100, 0) == b"old. and the rest"

    def check_bytes():
        for text in (b"new.", b"next"):
            os.pread(reader, 4, 0)
            os.pwrite(writer, text, 0)
            wait_until(lambda: os.pread(reader, 4, 0) == text, "the new bytes", 5)
    return check_bytes


def hold_all(lab, kinds, interlude):
    """Gives a check for each kind and writer. Each has its own directory, so none helps another."""
    server = lab.server()
    cases = {(kind, writer): f"{kind}, {writer}" for kind in kinds for writer in WRITERS}
    for (kind, _), name in cases.items():
        (server.directory / name).mkdir()
        (server.directory / name / "file").write_text("old. and the rest")
        if kind == "linked file":
            os.link(server.directory / name / "file", lab.directory() / "file")
    tops, b = {"mount": lab.mount(server).path, "local": server.directory}, lab.mount(server)
    with contextlib.ExitStack() as stack:
        checks = {(kind, writer): hold(stack, kind, tops[writer] / name, b / name)
                  for (kind, writer), name in cases.items()}
        interlude(server, b)
        yield checks


@pytest.fixture(scope="module")
def idled(pair_lab):
    yield from hold_all(pair_lab, [*NAMED, "unlinked file"], lambda *_: time.sleep(IDLE_S))


@pytest.mark.only_with("--idle")
@pytest.mark.no_bystanders("the mount must be idle")
@pytest.mark.timeout(IDLE_S + 60)
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", [*NAMED, "unlinked file"])
def test_change_shows_after_idling(idled, kind, writer):
    idled[kind, writer]()


@pytest.fixture(scope="module")
def restart_lab(request):
    yield from open_lab(request.config, 2)


@pytest.fixture(scope="module")
def restarted(restart_lab):
    def restart(server, mount):
        server.restart()
        os.statvfs(mount)  # Waits for the new session.
    yield from hold_all(restart_lab, NAMED, restart)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", NAMED)
def test_change_shows_after_a_restart(restarted, kind, writer):
    restarted[kind, writer]()
