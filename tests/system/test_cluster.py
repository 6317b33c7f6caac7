"""Two servers export one GlusterFS volume, each through a mount of its own: see docs/cluster.md."""

import errno
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import sharing
from harness import assert_same, fails_with, kernel, noise, opened, run, wait_until
from sharing import (LOCK_KINDS, READ, UNLOCK, Background, can_lock, count_under_lock, holding,
                     lock, waiting_calls)

pair_lab = sharing.pair_lab

CLIENT_CACHES = ["write-behind", "quick-read", "io-cache", "read-ahead", "stat-prefetch",
                 "open-behind"]
MOUNT_OPTIONS = "attribute-timeout=0,entry-timeout=0,direct-io-mode=enable,auto-invalidation=yes"


def start_volume(lab):
    """Returns the volume's address."""
    host = lab.rails[0].address
    for state in ("/var/lib/glusterd", "/var/log/glusterfs", "/run/gluster"):
        os.makedirs(state, exist_ok=True)
        kernel.mount("state", state, "tmpfs")
    lab.spawn(["glusterd", "--no-daemon"])
    wait_until(lambda: ":5DC7 " in Path("/proc/net/tcp").read_text(), "glusterd to listen", 30)
    gluster = ["gluster", "--mode=script", "volume"]
    run([*gluster, "create", "shared", f"{host}:{lab.directory()}", "force"])
    run([*gluster, "set", "shared",
         *(word for name in CLIENT_CACHES for word in (f"performance.{name}", "off"))])
    run([*gluster, "start", "shared"])
    return f"{host}:/shared"


@pytest.fixture(scope="module")
def cluster(pair_lab):
    """Mounts a and b, each of a different server."""
    if not shutil.which("glusterd"):
        assert os.environ.get("CI") != "true", "scripts/deps check installs GlusterFS"
        pytest.skip("GlusterFS is not installed")
    volume, mounts = start_volume(pair_lab), []
    for _ in range(2):
        top = pair_lab.directory()
        run(["mount", "-t", "glusterfs", "-o", MOUNT_OPTIONS, volume, top])
        mounts.append(pair_lab.mount(pair_lab.server(directory=top)))
    yield SimpleNamespace(a=mounts[0], b=mounts[1])
    for mount in mounts:
        mount.close()
        mount.server.stop()
    brick, = Path("/run/gluster/vols/shared").glob("*.pid")
    os.kill(int(brick.read_text()), signal.SIGKILL)


def test_status_says_that_caching_has_fallen_back(cluster):
    (cluster.a / "seen").touch()
    assert "file system" in cluster.a.status()["cache_fallback"]


def test_open_reads_what_was_closed_through_the_other_server(cluster):
    for turn, size in enumerate([10, 10, 200_000, 200_000, 5000, 10] * 2):
        (cluster.a / "file").write_bytes(noise(size, turn))
        assert_same((cluster.b / "file").read_bytes(), noise(size, turn), f"version {turn}")


def test_open_follows_a_rename_through_the_other_server(cluster):
    for turn in range(10):
        (cluster.a / "next").write_text(f"version {turn}")
        (cluster.a / "next").rename(cluster.a / "current")
        assert (cluster.b / "current").read_text() == f"version {turn}"
    (cluster.a / "current").unlink()
    with fails_with(errno.ENOENT):
        (cluster.b / "current").read_text()


def test_other_changes_show_when_the_short_grant_ends(cluster):
    (cluster.a / "sub").mkdir()
    (cluster.a / "sub/file").write_text("old")
    with opened(cluster.b / "sub/file") as fd:
        def view():
            return os.fstat(fd).st_mode & 0o777, os.pread(fd, 9, 0), os.listdir(cluster.b / "sub")
        view()
        (cluster.a / "sub/file").write_text("new")
        (cluster.a / "sub/file").chmod(0o600)
        (cluster.a / "sub/file").rename(cluster.a / "sub/moved")
        wait_until(lambda: view() == (0o600, b"new", ["moved"]), "the changes", 5)


def test_file_opened_beside_its_creator_is_not_read_from_a_stale_cache(cluster):
    """GlusterFS gives such a descriptor the page cache, whatever direct-io-mode says."""
    with opened(cluster.a / "new"), opened(cluster.a / "new") as fd:
        for turn in range(5):
            with holding(fd, "flock"):
                assert int(os.pread(fd, 9, 0) or 0) == turn
            with opened(cluster.b / "new") as other:
                os.write(other, b"%d" % (turn + 1))


@pytest.mark.parametrize("kind", LOCK_KINDS)
def test_locks_exclude_across_servers(cluster, kind):
    with opened(cluster.a / kind) as held, opened(cluster.b / kind) as wanted:
        with holding(held, kind, READ):
            assert can_lock(cluster.b / kind, kind, READ) and not can_lock(cluster.b / kind, kind)
            waiter = Background(lock, wanted, kind, wait=True)
            wait_until(lambda: waiting_calls(cluster.b), "the wait")
            assert not can_lock(cluster.b / kind, "flock" if kind == "flock" else "ofd")
            assert not waiter.done()
        waiter.result(5)
        assert not can_lock(cluster.a / kind, kind, READ)
        lock(wanted, kind, UNLOCK)


@pytest.mark.parametrize("kind", LOCK_KINDS)
def test_counter_under_a_lock_loses_no_increment_across_servers(cluster, kind):
    name = f"{kind} counter"
    (cluster.a / name).touch()
    count_under_lock([cluster.a / name, cluster.b / name], kind, 30)
    assert (cluster.a / name).read_text() == "60"
