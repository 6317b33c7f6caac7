"""Making and removing mounts, and being told why one cannot be made."""

import os
import re
from pathlib import Path

import pytest

from harness import IN_GUEST, TRANSPORT, plaitfs, read_each, run, wait_until

needs_no_rdma = pytest.mark.skipif(
    not IN_GUEST and any(Path("/sys/class/infiniband").glob("*")),
    reason="this machine has an RDMA device")


def clients():
    """The plaitfs processes that are alive in the sandbox."""
    stats = read_each("/proc", lambda process: (process / "stat").read_text())
    return [pid for pid, stat in stats.items()
            if re.match(r"\d+ \((mount\.)?plaitfs\) [^Z]", stat)]


def assert_one_line(result, cause):
    assert result.returncode > 0
    assert len(result.stderr.splitlines()) == 1 and re.search(cause, result.stderr), result.stderr


def assert_refused(mount, cause):
    assert_one_line(run(mount.command(), check=False), cause)
    assert not mount.mounted
    wait_until(lambda: not clients(), "the failed client to exit")


@pytest.mark.parametrize("unmount", [["plaitfs", "umount"], ["umount"], ["fusermount3", "-u"]],
                         ids=lambda words: words[0])
def test_background_mount_works_on_return_and_ends_when_unmounted(lab, server, unmount):
    mount = lab.mount(server, start=False)
    run(mount.command())
    (mount / "file").write_text("text")
    assert "connected" in mount.states()
    run([*unmount, mount])
    assert not mount.mounted
    assert (server.directory / "file").read_text() == "text"
    wait_until(lambda: not clients(), "the client to exit")


def test_mount_command_finds_the_helper(lab, server):
    mount = lab.mount(server, start=False)
    run(["mount", "-t", "plaitfs", server.source, mount, "-o", ",".join(mount.options)])
    (mount / "file").touch()
    assert os.listdir(server.directory) == ["file"]
    assert mount.entry.source == server.source


def test_roots_mount_is_shared_but_nosuid_and_nodev(mount):
    assert {"nosuid", "nodev", "allow_other", "default_permissions"} <= set(mount.entry.options)


def test_two_commands_need_no_options(lab):
    server = lab.server(start=False)
    server.directory.chmod(0o777)
    server.start(["plaitfsd", server.directory])
    assert os.stat("/etc/plaitfs/key").st_mode & 0o777 == 0o600
    assert "/etc/plaitfs/key" in server.log
    point = lab.directory()
    plaitfs("mount", "store:/", point)
    (point / "file").write_text("text")
    assert (server.directory / "file").read_text() == "text"
    plaitfs("umount", point)


def test_client_config_supplies_options_and_the_command_line_wins(lab, server):
    config = lab.directory() / "client.conf"
    config.write_text(f"[defaults]\nkey_file = {server.key_file}\npolicy = min-latency\n"
                      f"[server box]\npath = {server.url(1)}\npath = {server.url(0)}\n")
    options = dict(source="box:/", paths=[], key_file=None, args=["-c", config])
    status = lab.mount(server, **options).status()
    assert status["policy"] == "min-latency"
    assert [path["url"] for path in status["paths"]] == [server.url(1), server.url(0)]
    assert lab.mount(server, policy="round-robin", **options).status()["policy"] == "round-robin"


@pytest.mark.also_in_guest
def test_wrong_key_is_named(lab, server):
    key = lab.directory() / "other"
    plaitfs("keygen", key)
    assert_refused(lab.mount(server, start=False, key_file=key), r"\bkey\b")


def test_missing_key_file_is_named(lab, server):
    assert_refused(lab.mount(server, start=False, key_file="/run/absent"), "/run/absent")


def test_unknown_export_is_named(lab):
    server = lab.server(export={"read_only": "no"})
    assert_refused(lab.mount(server, start=False, source="store:/nonesuch"),
                   "export.*nonesuch|nonesuch.*export")


def test_missing_subdirectory_is_named(lab, server):
    assert_refused(lab.mount(server, start=False, source="store:/absent"), "absent")


@pytest.mark.also_in_guest
def test_server_that_is_not_running_is_named(lab):
    server = lab.server(start=False)
    assert_refused(lab.mount(server, start=False, paths=[server.url()]),
                   re.escape(server.url()) + ".*(refused|listen)")


def test_server_that_never_answers_is_named(lab, server, rails):
    rails[0].cut()
    assert_refused(lab.mount(server, start=False, paths=[server.url(0)]), re.escape(server.url(0)))


def test_missing_mount_point_is_named(lab, server):
    mount = lab.mount(server, start=False)
    mount.path.rmdir()
    assert_refused(mount, re.escape(str(mount)))


@needs_no_rdma
def test_client_names_the_missing_rdma_device(lab, server):
    assert_refused(lab.mount(server, start=False, paths=[server.url(0, "rdma")]), "RDMA device")


@needs_no_rdma
def test_server_names_the_missing_rdma_device(lab):
    server = lab.server(start=False, transport="rdma")
    server.listen.pop()
    assert_one_line(run(server.command(), check=False, timeout=10), "RDMA device")


def test_bad_client_config_line_is_named(lab, server):
    config = lab.directory() / "client.conf"
    config.write_text("[defaults]\npolicy = fastest\n")
    assert_refused(lab.mount(server, start=False, args=["-c", config]), "client.conf:2: .*fastest")


def test_bad_server_config_line_is_named(lab):
    server = lab.server(start=False, config="[server]\nqueue_depth = many\n")
    assert_one_line(run(server.command(), check=False, timeout=10), "server.conf:2: .*many")


@pytest.mark.also_in_guest
def test_ipv6_path_carries_data(lab, rails):
    address = rails[0].address6
    server = lab.server(listen=[f"{TRANSPORT}://[{address}]"])
    mount = lab.mount(server, source=f"[{address}]:/")
    (mount / "file").write_bytes(b"6" * 100_000)
    assert (server.directory / "file").read_bytes() == b"6" * 100_000


@pytest.mark.only_with("libfuse")
def test_mount_runs_on_the_libfuse_that_was_asked_for(mount, request):
    mapped, = set(re.findall(r"/.*/libfuse.*", Path(f"/proc/{mount.pid}/maps").read_text()))
    assert os.path.samefile(mapped, request.config.option.libfuse / "libfuse3.so")
    (mount / "file").write_text("text")
    assert (mount.server.directory / "file").read_text() == "text"
