"""What someone who comes from NFS types and expects, and the traps in setting up."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from harness import OTHER_USER, USER, acting_as, fails_with, plaitfs, run, wait_until
from test_reload import BASE, new_key, reload

SQUASHED = BASE + "all_squash = yes\nanon_uid = 4242\nanon_gid = 4242\n"


def fingerprints():
    return [client["key_fingerprint"] for client in json.loads(plaitfs("clients", "--json").stdout)]


def test_first_access_section_is_warned_of_with_the_mounts_that_it_shuts_out(lab):
    plain = BASE.replace("key_file = {key_file}\n", "")
    server = lab.server(config=plain, start=False)
    Path("/etc/plaitfs").mkdir(exist_ok=True)
    shutil.copy(server.key_file, "/etc/plaitfs/key")
    server.start()
    mount = lab.mount(server)
    key = mount.status()["key_fingerprint"]
    assert not run([*server.command(), "--check"]).stderr

    server.config = plain + f"[access guests]\nexport = data\nkey_file = {new_key(lab)}\n"
    server.write_config()
    warnings = [f"shuts out {os.uname().nodename} at 198.18.", f"/data mounted with the key {key}",
                "add 'key_file = /etc/plaitfs/key' to [export data]"]
    checked = run([*server.command(), "--check"]).stderr
    reload(server, server.config)
    assert all(warning in text for warning in warnings for text in (checked, server.log))
    wait_until(lambda: f"has the key {key}: wrong key" in mount.status()["problem"])
    assert "Unusable" in plaitfs("status", mount).stdout and "wrong key" in mount.log

    reload(server, BASE)
    wait_until(lambda: not mount.status()["problem"])
    (mount / "file").touch()


def test_fingerprints_show_when_a_rotation_is_finished(lab):
    key = new_key(lab)
    server = lab.server(config=BASE + f"key_file = {key}\n")
    mount = lab.mount(server)
    old = mount.status()["key_fingerprint"]
    assert fingerprints() == [old] and old not in server.key_file.read_text()
    mount.set(f"key_file={key}")
    new = mount.status()["key_fingerprint"]
    wait_until(lambda: fingerprints() == [new] != [old])
    assert f"key {new}" in plaitfs("status").stdout and f"key {new}" in plaitfs("clients").stdout


def test_mount_table_follows_a_read_only_export(lab):
    server = lab.server(config=BASE + "read_only = yes\n")
    mount, asked = lab.mount(server, options="noexec"), lab.mount(server, options="ro")
    assert "ro" in mount.entry.options and mount.status()["read_only"]
    reload(server, BASE)
    wait_until(lambda: {"rw", "noexec", "nosuid"} <= set(mount.entry.options))
    (mount / "file").touch()
    wait_until(lambda: not asked.status()["export_read_only"])
    assert "ro" in asked.entry.options
    server.config = BASE + "read_only = yes\n"
    server.restart()
    wait_until(lambda: "ro" in mount.entry.options)


def test_one_command_adopts_a_new_queue_depth(server, mount):
    server.queue_depth = 16
    server.restart()
    mount.wait_for_states("halted", "halted")
    plaitfs("path", "reconnect", mount)
    mount.wait_for_states("connected", "connected")
    assert mount.status()["queue_depth"] == 16
    assert "expected remove DIR URL" in plaitfs("path", "remove", mount, check=False).stderr


def test_exports_lists_only_what_the_key_may_mount(lab):
    def listed(key, *flags, check=True):
        return plaitfs("exports", "store", "-o", f"path={server.url()},key_file={key}", *flags,
                       check=check)
    guest_key, many = new_key(lab), [f"{number:0200}" for number in range(50)]
    server = lab.server(config=BASE + "".join(
        f"[export {name}]\ndirectory = {{directory}}\nkey_file = {{key_file}}\n{more}"
        for name, more in [("far", "clients = 10.0.0.0/8\n"), *((name, "") for name in many)]) +
        f"[access guests]\nexport = {many[7]}\nkey_file = {guest_key}\nread_only = yes\n")
    assert [export["name"] for export in json.loads(listed(server.key_file, "--json").stdout)] == \
        [f"/{name}" for name in ("data", *many)]
    assert listed(guest_key).stdout.split()[2:] == [f"store:/{many[7]}", "read-only"]
    refused = listed(new_key(lab), check=False)
    assert refused.returncode == 1 and "no export admits this key" in refused.stderr


def test_nfs_options_that_describe_plaitfs_are_accepted(lab, server):
    (lab.mount(server, options="hard,intr") / "file").touch()


@pytest.mark.parametrize("option, advice", [
    ("soft", "outage_timeout"), ("timeo=600", "outage_timeout"), ("rsize=1048576", "none is"),
    ("vers=4.2", "none is needed"), ("nconnect=8", "lanes"), ("actimeo=60", "cache=loose"),
    ("nocto", "cache=loose"), ("proto=rdma", "path=rdma://"), ("lames=2", "nearest is 'lanes'"),
    ("banana", "option 'banana' (see")])
def test_other_mount_options_get_advice(lab, option, advice):
    result = plaitfs("mount", "store:/", lab.directory(), "-o", option, check=False)
    assert result.returncode == 2 and advice in result.stderr


@pytest.mark.parametrize("line, advice", [
    ("no_root_squash", "root_squash = no"), ("no_root_squash = yes", "root_squash = no"),
    ("anonuid=5", "anon_uid"), ("ro  # for now", "read_only = yes"), ("fsid = 0", "none is needed"),
    ("/srv 10.0.0.0/8(rw,sync)", "[export NAME]"), ("/srv *(rw,fsid=0)", "[export NAME]")])
def test_words_of_etc_exports_get_advice(lab, line, advice):
    server = lab.server(config=f"{BASE}{line}\n", start=False)
    server.write_config()
    assert advice in run([*server.command(), "--check"], check=False).stderr


def test_squashed_user_can_use_what_they_make(lab):
    server = lab.server(config=SQUASHED)
    os.chown(server.directory, 4242, 4242)
    (server.directory / "theirs").write_text("secret")
    os.chown(server.directory / "theirs", USER.uid, USER.gid)
    (server.directory / "theirs").chmod(0o600)
    mount = lab.mount(server)
    script = """umask 077; mkdir -m 1700 dir; cd dir; echo one >file; echo two >>file; cat file
                test -w file; chmod 700 file; touch -d 2001-01-01 file; ln file link; mv link other
                cp /bin/true .; ./true; rm file other true; rmdir ../dir"""
    assert run(["sh", "-ec", script], cwd=mount.path, user=USER).stdout == "one\ntwo\n"
    with acting_as(USER), fails_with(errno.EACCES):
        (mount / "theirs").read_text()
    assert run(["test", "-r", mount / "theirs"], user=USER, check=False).returncode == 1


@pytest.mark.parametrize("cache", ["auto", "loose"])
def test_nothing_is_shared_between_users_once_all_squash_is_lifted(lab, cache):
    server = lab.server(config=SQUASHED)
    private = server.directory / "private"
    private.mkdir(0o700)
    (private / "file").write_text("secret")
    os.chown(private, USER.uid, USER.gid)
    mount = lab.mount(server, cache=cache)
    reload(server, BASE)
    mount.wait_for_log("turned all_squash off")
    with acting_as(USER):
        assert os.listdir(mount / "private") == ["file"]
        assert (mount / "private/file").read_text() == "secret"
    with acting_as(OTHER_USER):
        for call in [(mount / "private/file").read_text, lambda: os.listdir(mount / "private")]:
            with fails_with(errno.EACCES):
                call()


def test_quota_shows_the_room_where_there_are_no_quotas(lab):
    mount = lab.mount(lab.server(directory=lab.tmpfs(size="8m")))
    assert json.loads(plaitfs("quota", "--json", mount, user=USER).stdout) == {
        "directory": str(mount), "size_bytes": 8 << 20, "available_bytes": 8 << 20, "quotas": []}
    assert "no quota" in plaitfs("quota", user=USER).stdout


def test_all_squash_opens_no_device_and_no_program_to_those_who_may_not_read_it(lab):
    server = lab.server(config=SQUASHED)
    shutil.copy("/bin/true", server.directory)
    (server.directory / "true").chmod(0o711)
    os.mknod(server.directory / "null", 0o20600, os.makedev(1, 3))
    loose, with_devices = lab.mount(server, cache="loose"), lab.mount(server, options="dev")
    time.sleep(0.2)  # Until the file has a version.
    run([loose / "true"], user=USER)
    for path in (loose / "true", with_devices / "null"):
        with acting_as(USER), fails_with(errno.EACCES):
            path.read_bytes()
