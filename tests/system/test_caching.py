"""What a warm cache saves in each mode, counted in requests."""

import errno
import os
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import assert_same, fails_with, noise, opened, run, wait_until
from sharing import before_the_notice, requests_for, wait_until_idle

FILES = 1000


def make_tree(top, count=FILES):
    for number in range(count):
        path = top / f"dir{number % 20}" / f"file{number}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(noise(100 + number * 10))
        os.utime(path, (1, 1))  # git rereads files that are as new as its index.


def pages_reclaimed():
    rows = map(str.split, Path("/proc/vmstat").read_text().splitlines())
    return sum(int(count) for name, count in rows if name.startswith(("pgsteal_", "drop_")))


def sent_by_second_run(mount, action, counted=None):
    """The kernel may empty its cache whenever it likes, so a trial in which it did is void."""
    for _ in range(5):
        before = pages_reclaimed()
        action()
        wait_until_idle(mount)
        sent = requests_for(mount, action)
        sent = Counter({op: n for op, n in sent.items() if not counted or op in counted})
        if not sent or pages_reclaimed() == before:
            break
    return sent


def answers(mount):
    """Leaves out lookups of missing names, which are never cached: git tries one per directory."""
    ops = mount.status()["ops"]
    return sum(ops[op]["count"] - ops[op]["errors"] for op in ("lookup", "getattr"))


def test_second_walk_of_an_unchanged_tree_asks_almost_nothing(lab, server):
    make_tree(server.directory)
    run("git init -q; git add .; git -c user.name=a -c user.email=a@localhost commit -qm tree",
        cwd=server.directory)
    walks = [(lab.mount(server), command) for command in
             (["find", "-ls"], ["git", "--no-optional-locks", "status", "--short"])]
    first = [run(command, cwd=mount).stdout for mount, command in walks]
    time.sleep(1.2)  # Outlasts a short grant.
    for (mount, command), output in zip(walks, first):
        before = answers(mount)
        assert run(command, cwd=mount).stdout == output
        assert answers(mount) - before < FILES / 100, command
        assert mount.status()["cache_fallback"] == ""
    assert first[0].count("/file") == FILES and first[1] == ""


def test_unchanged_file_is_read_from_the_cache_when_opened_again(server, mount):
    (server.directory / "file").write_bytes(noise(300_000))
    # A file that changed within the server's clock tick could change again unnoticed.
    wait_until(lambda: not requests_for(mount, (mount / "file").read_bytes)["read"],
               "a read from the cache", 5)
    assert requests_for(mount, (mount / "file").read_bytes)["open"] == 1


def test_own_writes_keep_the_cache_and_ask_nothing_else(lab, server):
    data = noise(300_000)
    (server.directory / "file").write_bytes(data)
    mount = lab.mount(server)
    with opened(mount / "file") as fd:
        def write_and_read():
            for offset in range(50):
                os.pwrite(fd, b"x", offset)
                os.fstat(fd)
                assert os.pread(fd, 9, 200_000) == data[200_000:200_009]
        assert not sent_by_second_run(mount, write_and_read, ["read", "getxattr"])


def test_read_ahead_is_raised(mount):
    device = os.stat(mount).st_dev
    setting = Path(f"/sys/class/bdi/0:{os.minor(device)}/read_ahead_kb")
    if not os.access(setting, os.W_OK):
        pytest.skip("/sys is read-only here")
    wait_until(lambda: int(setting.read_text()) > 128, "a larger read-ahead")


def test_transfers_larger_than_the_servers_messages_are_whole(lab):
    server = lab.server(settings={"max_message_size": "128k"})
    mount, data = lab.mount(server), noise(3_000_001)
    (mount / "file").write_bytes(data)
    assert_same((server.directory / "file").read_bytes(), data)
    mount.remount()
    assert_same((mount / "file").read_bytes(), data)


def wait_for_releases(mount):
    def released():
        ops = mount.ops()
        return ops["release"] == ops["open"]
    wait_until(released, "the files to be released")


def test_static_mount_reads_a_tree_again_with_no_request(lab, server):
    make_tree(server.directory, 100)
    mount = lab.mount(server, cache="static")

    def read():
        assert not (mount / "missing").exists()
        assert run("cat */* | cksum", cwd=mount).stdout == wanted
        wait_for_releases(mount)
    wanted = run("cat */* | cksum", cwd=server.directory).stdout
    assert not sent_by_second_run(mount, read)


def test_static_mount_starts_python_again_with_no_request(lab, server):
    run(["/usr/bin/python3", "-m", "venv", "--copies", "--without-pip", server.directory / "venv"])
    packages, = server.directory.glob("venv/lib/*/site-packages")
    (packages / "answer.py").write_text("print(42)")
    mount = lab.mount(server, cache="static")

    def start():
        assert run([mount / "venv/bin/python", "-c", "import json, answer"]).stdout == "42\n"
        wait_for_releases(mount)
    assert not sent_by_second_run(mount, start)


def test_static_mount_is_read_only(lab, server):
    mount = lab.mount(server, cache="static")
    assert "ro" in mount.entry.options
    with fails_with(errno.EROFS):
        (mount / "file").touch()


def test_uncached_mount_shows_each_change_at_once(lab, server):
    mount, top = lab.mount(server, cache="none"), server.directory
    (top / "file").write_text("text")
    for change, look in [
            (lambda: os.chmod(top / "file", 0o600), lambda at: os.stat(at / "file").st_mode),
            (lambda: os.truncate(top / "file", 1), lambda at: os.stat(at / "file").st_size),
            (lambda: (top / "new").touch(), lambda at: sorted(os.listdir(at))),
            (lambda: (top / "new").unlink(), lambda at: (at / "new").exists())]:
        before = look(mount)
        assert before_the_notice(mount, change, lambda: look(mount)) == look(top) != before


def test_uncached_mount_asks_every_time(lab, server):
    (server.directory / "file").write_bytes(noise(100_000))
    mount = lab.mount(server, cache="none")
    for _ in range(3):
        sent = requests_for(mount, lambda: (os.listdir(mount), (mount / "file").read_bytes()))
        assert sent["lookup"] and sent["readdir"] and sent["read"], sent
