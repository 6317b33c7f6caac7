"""Changes reach a warm cache through notices. Every deadline here is far below the 60 s grant."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

import sharing
from harness import USER, acting_as, fails_with, opened, read_each, run, wait_until
from harness.faults import frozen
from sharing import paused, requests_for, start_waiting, wait_until_idle

pair, pair_lab = sharing.pair, sharing.pair_lab


def append(top):
    with open(top / "file", "a") as file:
        file.write("line\n")


def replace(top, name, make):
    make(top / "next")
    (top / "next").rename(top / name)


CHANGES = {
    "chmod": lambda top: os.chmod(top / "file", 0o600),
    "chown": lambda top: os.chown(top / "file", USER.uid, USER.gid),
    "mtime": lambda top: os.utime(top / "file", (1, 1)),
    "truncate": lambda top: os.truncate(top / "file", 1),
    "append": append,
    "rename": lambda top: os.rename(top / "file", top / "moved"),
    "move": lambda top: os.rename(top / "file", top / "sub/moved"),
    "unlink": lambda top: os.unlink(top / "file"),
    "create": lambda top: (top / "new").touch(),
    "replace": lambda top: replace(top, "file", Path.touch),
    "retarget": lambda top: replace(top, "link", lambda path: path.symlink_to("sub")),
    "mkdir": lambda top: os.mkdir(top / "sub/new"),
    "rmdir": lambda top: os.rmdir(top / "sub"),
    "chmod directory": lambda top: os.chmod(top / "sub", 0o700),
    "rename directory": lambda top: os.rename(top / "sub", top / "moved"),
}


def view(top, names=("file", "link", "sub")):
    """All that can be seen of a tree with no open of a file, by listings and by known names."""
    seen = {}
    with contextlib.suppress(FileNotFoundError):
        seen["listing"] = sorted(os.listdir(top))
    for name in {*names, *seen.get("listing", ())}:
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(top / name)
            seen[name] = (found.st_mode, found.st_uid, found.st_size, found.st_nlink,
                          found.st_mtime_ns, os.path.islink(top / name) and os.readlink(top / name))
            if name == "sub":
                seen["below"] = view(top / name, ())
    return seen


def make_tree(top):
    (top / "sub").mkdir(parents=True)
    (top / "file").write_text("text\n")
    (top / "link").symlink_to("file")


def cache(mount, look):
    """Repeat look until the mount answers it alone."""
    wait_until(lambda: not requests_for(mount, look), "the cache to be warm")


def wait_for_agreement(mounted, stored, what="the change"):
    wait_until(lambda: view(mounted) == view(stored), f"{what} to show", 5)


@pytest.mark.also_in_guest
@pytest.mark.parametrize("changer", ["a", "stored"])
def test_every_kind_of_change_shows(pair, changer):
    for name in CHANGES:
        make_tree(pair.stored / name)
    cache(pair.mount_b, lambda: [view(pair.b / name) for name in CHANGES])
    for name, change in CHANGES.items():
        change(getattr(pair, changer) / name)
        wait_for_agreement(pair.b / name, pair.stored / name, name)


@pytest.mark.also_in_guest
@pytest.mark.parametrize("changer", ["a", "stored"])
def test_open_file_shows_writes_that_are_not_closed_yet(pair, changer):
    (pair.stored / "file").write_text("0000")
    with opened(pair.b / "file") as reader, opened(getattr(pair, changer) / "file") as writer:
        for text in (b"1111", b"2222", b"longer"):
            os.pread(reader, 100, 0)
            os.pwrite(writer, text, 0)
            wait_until(lambda: os.pread(reader, 100, 0) == text, f"{text} to show", 5)


def test_tail_follows_new_lines(lab, pair):
    (pair.stored / "file").write_text("first\n")
    tail = lab.spawn(["tail", "-f", "--sleep-interval=0.01", pair.b / "file"])
    for count, top in enumerate([pair.a, pair.stored, pair.a], 1):
        append(top)
        wait_until(lambda: tail.log == "first\n" + "line\n" * count, "the new line", 5)


def test_change_by_a_mount_shows_under_a_files_other_name(pair):
    make_tree(pair.stored)
    (pair.stored / "far").mkdir()
    cache(pair.mount_b, (pair.b / "file").stat)
    os.link(pair.a / "file", pair.a / "far/alias")
    os.chmod(pair.a / "far/alias", 0o600)
    wait_until(lambda: (pair.b / "file").stat().st_mode & 0o777 == 0o600, "the change", 5)


def test_changed_acl_shows(pair):
    (pair.stored / "file").touch(0o640)
    run(["setfacl", "-m", f"u:{USER.uid}:r", pair.stored / "file"])

    def readable():
        with acting_as(USER):
            return os.access(pair.b / "file", os.R_OK, effective_ids=True)
    assert readable() and readable()
    run(["setfacl", "-m", f"u:{USER.uid}:-", pair.a / "file"])
    wait_until(lambda: not readable(), "the refusal", 5)


def test_last_of_a_burst_of_changes_is_never_missed(pair):
    """The reader's requests cross the notices, and no reply that lost may stay cached."""
    make_tree(pair.stored)
    for burst in range(40):
        writer = sharing.Background(lambda: [
            (os.truncate(pair.a / "file", burst * 10 + step),
             replace(pair.a, "link", lambda path: path.symlink_to(f"{burst}.{step}")),
             (os.rmdir if step % 2 else os.mkdir)(pair.a / "sub/new")) for step in range(4)])
        while not writer.done():
            view(pair.b)
        writer.result()
        wait_for_agreement(pair.b, pair.stored, f"burst {burst}")


def test_notice_leaves_working_directories_and_submounts_alone(lab, pair):
    (pair.stored / "sub/point").mkdir(parents=True)
    point = pair.b / "sub/point"
    run(["mount", "-t", "tmpfs", "inner", point])
    try:
        (point / "inner").touch()
        with contextlib.chdir(pair.b / "sub"):
            with paused(pair.mount_b):
                os.rename(pair.a / "sub", pair.a / "away")
                os.rename(pair.a / "away", pair.a / "sub")
                os.chmod(pair.a / "sub", 0o711)
            wait_until(lambda: os.stat(".").st_mode & 0o777 == 0o711, "the notices", 5)
            assert Path.cwd() == pair.b / "sub"
        assert (point / "inner").exists()
    finally:
        run(["umount", point], check=False)


@pytest.mark.also_in_guest
@pytest.mark.no_bystanders("they would be stuck in the locked directory")
def test_invalidation_that_waits_for_a_directory_holds_up_no_other(lab, server):
    """A mkdir on a frozen disk holds the directory's lock, which a notice of a name there needs."""
    disk, free = lab.disk(server.directory / "disk"), server.directory / "free"
    make_tree(disk / "locked")
    for name in CHANGES:
        make_tree(free / name)
    mount = lab.mount(server)
    tops = [mount / "disk/locked", *(mount / "free" / name for name in CHANGES)]
    cache(mount, lambda: [view(top) for top in tops])
    with opened(mount / "disk/locked", os.O_RDONLY) as locked, contextlib.ExitStack() as freeze:
        wait_until_idle(mount)
        with paused(mount):
            CHANGES["replace"](disk / "locked")
            freeze.enter_context(frozen(disk))
            stuck = start_waiting(mount, os.mkdir, "new", dir_fd=locked)
        for name, change in CHANGES.items():
            change(free / name)
            wait_for_agreement(mount / "free" / name, free / name, name)
        assert not stuck.done()
        freeze.close()
        stuck.result()
    wait_for_agreement(mount / "disk/locked", disk / "locked")


def test_open_directory_that_was_removed_is_empty_and_has_no_links(server, mount):
    """opendir() ends with an fstat, so this is what any listing meets if a removal overlaps it."""
    (server.directory / "sub").mkdir()
    with opened(mount / "sub", os.O_RDONLY) as fd:
        (server.directory / "sub").rmdir()
        server.restart()  # or it may still have a descriptor of it
        wait_until(lambda: not os.fstat(fd).st_nlink, "the removal to show", 5)
        assert os.fstat(fd).st_nlink == 0 and os.listdir(fd) == []
        wait_until(lambda: not (mount / "sub").exists(), "its name to go", 5)


def test_working_directory_that_was_removed_takes_no_new_files(pair):
    (pair.stored / "sub").mkdir()
    with contextlib.chdir(pair.b / "sub"):
        (pair.a / "sub").rmdir()
        with fails_with(errno.ENOENT, errno.ESTALE):
            Path("file").touch()


@pytest.mark.parametrize("fault", ["cut", "restart"])
def test_changes_during_a_fault_and_after_it_show(lab, server, mount, rails, fault):
    make_tree(server.directory)
    cache(mount, lambda: view(mount.path))
    if fault == "cut":
        for rail in rails:
            rail.reset()
        mount.wait_for_states("reconnecting", "reconnecting")
    else:
        server.kill()
    CHANGES["replace"](server.directory)
    if fault == "cut":
        rails[1].mend()
    else:
        server.start()
    wait_for_agreement(mount.path, server.directory)
    cache(mount, lambda: view(mount.path))
    CHANGES["mkdir"](server.directory)
    wait_for_agreement(mount.path, server.directory)


def test_stopped_client_delays_nobody_and_costs_bounded_memory(lab):
    server = lab.server(directory=lab.tmpfs())
    stopped, lively = lab.mount(server), lab.mount(server)
    top = server.directory
    make_tree(top / "quiet")
    (top / "busy").mkdir()
    for mount in (stopped, lively):
        cache(mount, lambda: (view(mount / "quiet"), os.listdir(mount / "busy")))

    def flood(turn):
        """Each of these makes about 6 MB of notices."""
        for number in range(12_000):
            name = f"{top}/busy/{turn}{number:0240}"
            os.mknod(name)
            os.unlink(name)
        (lively / f"busy/done{turn}").write_text("text")
        os.truncate(top / "quiet/file", turn)
        wait_for_agreement(lively / "quiet", top / "quiet")

    with paused(stopped):
        flood(0)
        before = server.resident_bytes()
        for turn in (1, 2, 3):
            flood(turn)
        grown = server.resident_bytes() - before
    wait_for_agreement(stopped / "quiet", top / "quiet")
    wait_for_agreement(stopped / "busy", top / "busy")
    assert stopped.status()["notice_overflows"] > 0
    # A sanitizer keeps freed memory, to catch its use.
    assert grown < 4 << 20 or "libasan" in Path(f"/proc/{server.pid}/maps").read_text()


def test_changes_that_overflow_the_servers_own_queue_show(lab):
    server = lab.server(directory=lab.tmpfs())
    mount = lab.mount(server)
    make_tree(server.directory / "quiet")
    cache(mount, lambda: (view(mount / "quiet"), os.listdir(mount)))
    with paused(server):
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
            os.mknod(server.directory / str(number))
            os.unlink(server.directory / str(number))
        CHANGES["chmod"](server.directory / "quiet")
    wait_for_agreement(mount / "quiet", server.directory / "quiet")


def test_past_the_watch_limit_caching_falls_back_and_status_says_so(lab):
    server = lab.server(settings={"max_watches": 4})
    mount = lab.mount(server)
    assert mount.status()["cache_fallback"] == ""
    for name in map(str, range(8)):
        make_tree(server.directory / name)
        view(mount / name)
    assert "watches" in mount.status()["cache_fallback"]
    assert "watches" in run(["plaitfs", "status", mount]).stdout
    watches = "".join(read_each(f"/proc/{server.pid}/fdinfo", Path.read_text).values())
    assert 0 < watches.count("notify ino:") + watches.count("notify wd:") <= 4
    for name, change in zip(map(str, range(8)), ["chmod", "unlink", "create", "rmdir"] * 2):
        CHANGES[change](server.directory / name)
    for name in map(str, range(8)):
        wait_for_agreement(mount / name, server.directory / name)


def test_write_through_a_link_outside_the_export_shows(lab, server, mount):
    make_tree(server.directory)
    outside = lab.directory()
    os.link(server.directory / "file", outside / "file")
    with opened(mount / "file", os.O_RDONLY) as fd:
        assert os.pread(fd, 100, 0) == b"text\n"
        view(mount.path)
        append(outside)
        wait_for_agreement(mount.path, server.directory)
        assert os.pread(fd, 100, 0) == b"text\nline\n"
    assert mount.status()["grants"]["links"] > 0
