"""cache=loose, which mount B has: its own changes show at once, and others' after a notice."""

import errno
import os
import time

import pytest

import sharing
from harness import USER, assert_same, fails_with, noise, opened, wait_until
from sharing import READ, as_user, before_the_notice, lock, open_pair, requests_for, warm

CHANGERS = pytest.mark.parametrize("changer", ["a", "stored"])
# Far shorter than a grant, so that only a notice explains what is seen.
NOTICED_S = 5

pair_lab = sharing.pair_lab


@pytest.fixture
def pair(pair_lab):
    yield from open_pair(pair_lab, cache="loose")


def until_cached(pair, action):
    wait_until(lambda: not requests_for(pair.mount_b, action), "an answer from the cache")


def link_twice(pair):
    (pair.stored / "elsewhere").mkdir()
    (pair.stored / "first").write_text("old")
    for name in ("second", "elsewhere/third"):
        os.link(pair.stored / "first", pair.stored / name)
    until_cached(pair, lambda: [warm(pair.b / name) for name in ("first", "second")])


def open_unasked(pair, data):
    """A descriptor that the server knows nothing of, with no page of its file in the cache."""
    (pair.stored / "file").write_bytes(data)
    until_cached(pair, (pair.b / "file").read_bytes)
    fds = []
    assert not requests_for(pair.mount_b, lambda: fds.append(os.open(pair.b / "file", os.O_RDONLY)))
    os.posix_fadvise(fds[0], 0, 0, os.POSIX_FADV_DONTNEED)
    return open(fds[0], "rb", buffering=0)


MAKERS = {
    "create": lambda path: path.touch(),
    "mkdir": lambda path: path.mkdir(),
    "symlink": lambda path: path.symlink_to("other"),
    "link": lambda path: os.link(path.with_name("other"), path),
    "rename": lambda path: path.with_name("other").rename(path),
}


@pytest.mark.parametrize("changer", ["a", "stored", "b"])
@pytest.mark.parametrize("how", MAKERS)
def test_missing_name_appears(pair, changer, how):
    (pair.stored / "other").touch()
    until_cached(pair, (pair.b / "name").exists)
    MAKERS[how](getattr(pair, changer) / "name")
    if changer != "b":
        wait_until((pair.b / "name").exists, "the name", NOTICED_S)
    assert (pair.b / "name").exists()
    (pair.b / "name").rename(pair.b / "moved")
    assert not (pair.b / "name").exists()


def test_missing_name_appears_after_a_restart(lab, server):
    mount = lab.mount(server, cache="loose")
    wait_until(lambda: not requests_for(mount, (mount / "name").exists), "a cached name")
    server.kill()
    (server.directory / "name").touch()
    server.start()
    wait_until((mount / "name").exists, "the name")


def test_creating_a_name_that_was_missing_asks_the_server(pair):
    def append():
        with open(pair.b / "log", "a") as log:
            log.write("two\n")

    def create_exclusively():
        with fails_with(errno.EEXIST):
            os.open(pair.b / "lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    for name, look in [("log", append), ("lock", create_exclusively)]:
        until_cached(pair, (pair.b / name).exists)
        before_the_notice(pair.mount_b, lambda: (pair.a / name).write_text("one\n"), look)
    assert (pair.stored / "log").read_text() == "one\ntwo\n"


@CHANGERS
def test_file_that_opens_from_the_cache_shows_a_change(pair, changer):
    (pair.stored / "file").write_text("old")
    for text in ("new", "longer than before", "x"):
        until_cached(pair, (pair.b / "file").read_text)
        (getattr(pair, changer) / "file").write_text(text)
        wait_until(lambda: (pair.b / "file").read_text() == text, text, NOTICED_S)


@CHANGERS
def test_change_through_a_name_that_the_mount_never_saw(pair, changer):
    link_twice(pair)
    (getattr(pair, changer) / "elsewhere/third").write_text("newer")
    for name in ("first", "second"):
        wait_until(lambda: (pair.b / name).stat().st_size == 5, "the size", NOTICED_S)
        wait_until(lambda: (pair.b / name).read_text() == "newer", "the text", NOTICED_S)
    (getattr(pair, changer) / "second").unlink()
    wait_until(lambda: not (pair.b / "second").exists(), "the name to go", NOTICED_S)
    wait_until(lambda: (pair.b / "first").stat().st_nlink == 2, "the count", NOTICED_S)


def test_own_removal_of_a_second_name_shows_at_once(pair):
    link_twice(pair)
    (pair.b / "second").unlink()
    assert (pair.b / "first").stat().st_nlink == 2 and not (pair.b / "second").exists()


@CHANGERS
@pytest.mark.parametrize("name", ["first", "second"])
def test_writing_to_a_replaced_hard_link_spares_the_old_file(pair, changer, name):
    link_twice(pair)
    top = getattr(pair, changer)

    def replace():
        (top / name).unlink()
        (top / name).touch()
    before_the_notice(pair.mount_b, replace, lambda: (pair.b / name).write_text("new"))
    assert (pair.stored / "elsewhere/third").read_text() == "old"
    assert (pair.stored / name).read_text() == "new"


@pytest.mark.parametrize("changer", ["a", "b"])
@pytest.mark.parametrize("how", ["unlink", "replace"])
def test_open_file_outlives_its_removal_by_a_mount(pair, changer, how):
    data, top = noise(300_000), getattr(pair, changer)
    (pair.stored / "new").write_text("another file")
    with open_unasked(pair, data) as file:
        os.unlink(top / "file") if how == "unlink" else os.rename(top / "new", top / "file")
        time.sleep(1.5)  # The server keeps a removed file for a second.
        assert_same(file.read(), data)


def test_file_removed_on_the_server_never_gives_another_files_bytes(pair):
    data = noise(300_000)
    with open_unasked(pair, data) as file:
        time.sleep(1.5)  # Until the server has let go of it.
        (pair.stored / "file").unlink()
        (pair.stored / "file").write_bytes(bytes(len(data)))
        with fails_with(errno.ESTALE):
            file.read()


def test_lock_shows_what_its_last_holder_wrote(pair):
    with open_unasked(pair, b"old") as file:
        assert file.read() == b"old"

        def write():
            with opened(pair.a / "file") as fd:
                os.pwrite(fd, b"newer", 0)

        def read_locked():
            lock(file.fileno(), "flock", READ)
            return os.pread(file.fileno(), 9, 0)
        assert before_the_notice(pair.mount_b, write, read_locked) == b"newer"


def test_open_file_stays_readable_after_the_mount_itself_forbids_that(pair):
    data = noise(300_000)
    (pair.stored / "file").write_bytes(data)
    os.chown(pair.stored / "file", USER.uid, USER.gid)
    until_cached(pair, lambda: as_user((pair.b / "file").read_bytes))
    with as_user(open, pair.b / "file", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        as_user(os.chmod, pair.b / "file", 0)
        assert_same(file.read(), data)


def test_squashed_root_cannot_open_what_a_user_has_cached(lab):
    server = lab.server(export={"root_squash": "yes"})
    (server.directory / "file").write_text("private")
    os.chown(server.directory / "file", USER.uid, USER.gid)
    (server.directory / "file").chmod(0o600)
    mount = lab.mount(server, cache="loose")
    wait_until(lambda: not requests_for(mount, lambda: as_user((mount / "file").read_text)),
               "an answer from the cache")
    with fails_with(errno.EACCES):
        (mount / "file").read_text()
