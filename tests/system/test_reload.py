"""SIGHUP changes what a server allows, and disturbs no mount that it still allows."""

import errno
import fcntl
import os
import signal
import threading

import pytest

from gauges import server_gauges
from harness import fails_with, opened, plaitfs, wait_until

BASE = ("[server]\n{listen}state_dir = {state_dir}\n"
        "[export data]\ndirectory = {directory}\nkey_file = {key_file}\nroot_squash = no\n")


def reload(server, config, outcome="config reloaded"):
    before = server.log.count(outcome)
    server.config = config
    server.reload()
    wait_until(lambda: server.log.count(outcome) > before, repr(outcome))


def new_key(lab):
    key = lab.directory() / "key"
    plaitfs("keygen", key)
    return key


@pytest.fixture
def server(lab):
    return lab.server(config=BASE)


def test_new_export_is_served_and_a_mount_keeps_its_files_and_locks(lab, server, mount):
    other = lab.directory()
    (other / "hello").touch()
    with opened(mount / "file") as fd, opened(server.directory / "file") as local:
        fcntl.flock(fd, fcntl.LOCK_EX)
        reload(server, BASE + f"[export other]\ndirectory = {other}\nkey_file = {{key_file}}\n")
        assert os.listdir(lab.mount(server, source="store:/other")) == ["hello"]
        os.write(fd, b"still open")
        os.fsync(fd)
        with fails_with(errno.EAGAIN):
            fcntl.flock(local, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert [path["reconnects"] for path in mount.paths()] == [0, 0]


def test_changed_rules_apply_to_a_mount_and_its_open_files(server, mount):
    with opened(mount / "file", os.O_RDWR | os.O_CREAT | os.O_SYNC) as fd:
        reload(server, BASE + "read_only = yes\n")
        with fails_with(errno.EROFS):
            os.write(fd, b"refused")
    reload(server, BASE.replace("root_squash = no", "root_squash = yes"))
    with fails_with(errno.EACCES):
        (mount / "directory").mkdir()
    reload(server, BASE)
    (mount / "directory").mkdir()


def test_mount_has_its_new_rights_once_the_reload_is_logged(server, mount):
    (mount / "directory").mkdir()
    for read_only, option in [("yes", "ro"), ("no", "rw")]:
        mount.signal(signal.SIGSTOP)
        threading.Timer(0.1, mount.signal, [signal.SIGCONT]).start()
        reload(server, BASE + f"read_only = {read_only}\n")
        assert option in mount.entry.options


@pytest.mark.parametrize("how", ["key", "clients", "export", "directory"])
def test_mount_that_is_no_longer_allowed_is_cut_off_alone(lab, server, how):
    key, directory = new_key(lab), lab.directory()
    guest = f"[export guest]\ndirectory = {directory}\nkey_file = {key}\nroot_squash = no\n"
    reload(server, BASE + guest)
    staying = lab.mount(server)
    leaving = lab.mount(server, source="store:/guest", key_file=key, outage_timeout="300ms")
    elsewhere = lab.directory()
    reload(server, BASE + {"key": guest.replace(str(key), str(new_key(lab))),
                           "clients": guest + "clients = 192.0.2.0/24\n",
                           "export": "",
                           "directory": guest.replace(str(directory), str(elsewhere))}[how])
    server.wait_for_log("evicted from /guest")
    with fails_with(errno.EIO, errno.ESTALE):
        (leaving / "directory").mkdir()
    assert os.listdir(directory) == os.listdir(elsewhere) == []
    (staying / "directory").mkdir()
    assert [path["reconnects"] for path in staying.paths()] == [0, 0]


@pytest.mark.parametrize("line, cause", [
    ("read_onyl = yes", "read_only"),
    ("key_file = /nowhere/key", "/nowhere/key"),
    ("require_mountpoint = yes", "nothing is mounted"),
])
def test_bad_file_keeps_the_old_config_and_says_why(lab, server, mount, line, cause):
    reload(server, f"{BASE}read_only = yes\n{line}\n", "keeping the old config")
    assert cause in server.log
    (mount / "one").mkdir()
    (lab.mount(server) / "two").mkdir()
    assert server_gauges(server)["sessions"] == 2
