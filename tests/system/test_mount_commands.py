"""fstab, umount, status and set, and who may use a mount's control socket."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import OTHER_USER, USER, acting_as, plaitfs, read_each, run, wait_until


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def in_background(lab, server, **options):
    mount = lab.mount(server, start=False, **options)
    run(mount.command(), user=mount.user)
    return mount


def control_name(mount):
    """The name of its control socket, but for the part that cannot be guessed."""
    device = os.stat(mount).st_dev
    return f"plaitfs/mount/{os.major(device)}:{os.minor(device)}/"


def connect_to(mount):
    name = re.search(f"@({control_name(mount)}\\w+)", Path("/proc/net/unix").read_text())[1]
    caller = socket.socket(socket.AF_UNIX)
    caller.connect("\0" + name)
    return caller


def test_fstab_line_mounts_and_shows_its_source(lab):
    server = lab.server(listen=[], export={"read_only": "no"})
    point = lab.directory() / "my data"
    point.mkdir()
    fstab = lab.directory() / "fstab"
    fstab.write_text(f"store:/data {point.parent}/my\\040data plaitfs defaults,_netdev,nofail,"
                     f"noatime,x-systemd.automount,key_file={server.key_file} 0 0\n")
    run(["mount", "-T", fstab, "-a"])
    run(["mount", "-T", fstab, "-a"])
    (point / "file").touch()
    assert os.listdir(server.directory) == ["file"]
    [shown] = json.loads(run(["findmnt", "--json", point]).stdout)["filesystems"]
    assert shown["source"] == "store:/data" and "noatime" in shown["options"]
    assert run(["df", "--output=source", point]).stdout.split()[1] == "store:/data"
    assert json.loads(plaitfs("status", point, "--json").stdout)["directory"] == str(point)
    run(["umount", point])


def test_helper_follows_the_conventions_of_mount(lab, server):
    mount = lab.mount(server, start=False, options="unheard_of")
    command = ["mount", "-t", "plaitfs", server.source, mount, "-o", ",".join(mount.options)]
    assert run(command, check=False).returncode == 1
    run([*command, "-sfnv"])
    assert not mount.mounted
    run([*command, "-s", "-r"])
    assert "ro" in mount.entry.options
    again = run([*command, "-s"], check=False)
    assert again.returncode == 32 and "already mounted" in again.stderr


def test_options_survive_what_mount_adds_and_drops(lab, server):
    Path("/etc/plaitfs").mkdir(exist_ok=True)
    Path("/etc/plaitfs/client.conf").write_text("[defaults]\nro = yes\nnoexec = yes\nsync = yes\n"
                                                "noatime = yes\n")
    mount = lab.mount(server, start=False, options="suid=yes,dev=yes,exec=yes,async=yes,atime=yes")
    run(["mount", "-t", "plaitfs", server.source, mount, "-o", ",".join(mount.options)])
    shown = set(mount.entry.options)
    assert "ro" in shown and not shown & {"nosuid", "nodev", "noexec", "sync", "noatime"}
    plaitfs("umount", mount)
    run([*mount.command(), "-o", "rw"])
    assert "ro" not in mount.entry.options


def test_background_mount_lets_go_of_its_caller_and_logs_to_syslog(lab, server):
    # The mount gets a /dev of its own, which holds this test's socket in place of syslog's.
    dev, mount = lab.tmpfs(), lab.mount(server, start=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(dev / "log"))
        syslog.settimeout(10)
        run(["unshare", "--mount", "sh", "-ec",
             f'cp -a /dev/null /dev/fuse {dev}; mount --bind {dev} /dev; "$@" 9</etc/passwd;'
             f"plaitfs status {mount} --json >{dev}/status", "sh", *mount.command()], cwd=lab.path)
        pid = json.loads((dev / "status").read_text())["pid"]
        held = read_each(f"/proc/{pid}/fd", os.readlink)
        assert [held[fd] for fd in range(3)] == ["/dev/null"] * 3
        assert "/etc/passwd" not in held.values()
        assert os.readlink(f"/proc/{pid}/cwd") == "/" and os.getsid(pid) == pid
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: f"plaitfs[{pid}]: unmounted {mount}".encode() in syslog.recv(4096))


def test_mount_says_why_it_is_not_using_rdma(lab):
    mount = lab.mount(lab.server(listen=["tcp://198.18.0.1"]), start=False, paths=[])
    assert re.fullmatch(r"plaitfs: mounted over TCP, not RDMA: .+\n", run(mount.command()).stderr)
    assert "RDMA is not in use: " in plaitfs("status").stdout


def test_mount_goes_on_without_a_path_whose_name_does_not_resolve(lab, server):
    mount = lab.mount(server, start=False, paths=["tcp://absent.invalid", server.url()])
    assert "tcp://absent.invalid is left out" in run(mount.command()).stderr
    assert mount.states() == ["connected"]


def test_mount_that_its_user_gave_up_on_is_not_left_behind(lab, server):
    server.pause()
    mount = lab.mount(server, start=False)
    job = lab.spawn(mount.command())
    child = wait_until(lambda: run(["pgrep", "-P", job.pid], check=False).stdout.strip())
    job.signal(signal.SIGTERM)
    job.wait()
    server.resume()
    wait_until(lambda: not is_running(child), "the mount's process to end")
    assert not mount.mounted


def test_mount_is_made_in_the_callers_process_group_as_autofs_needs(lab, server):
    server.pause()
    job = lab.spawn(lab.mount(server, start=False).command())
    child = int(wait_until(lambda: run(["pgrep", "-P", job.pid], check=False).stdout))
    wait_until(lambda: len(os.listdir(f"/proc/{child}/task")) > 1, "it to start connecting")
    assert os.getpgid(child) == job.pid
    server.resume()
    assert job.wait() == 0 and os.getpgid(child) == child


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_signal_unmounts(mount, number):
    mount.signal(number)
    assert mount.wait() == 0 and not mount.mounted


@pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])
def test_umount_returns_when_the_process_has_gone(lab, server, user):
    mount = in_background(lab, server, user=user)
    pid = mount.status()["pid"]
    plaitfs("umount", mount, user=user)
    assert not mount.mounted and not is_running(pid)
    assert json.loads(plaitfs("clients", "--json").stdout) == []


def test_directory_can_be_mounted_again_at_once(lab, server):
    mount = in_background(lab, server)
    for number in range(10):
        run(["sh", "-c", f'umount {mount} && "$@"', "sh", *mount.command()])
        (mount / str(number)).touch()
        assert "connected" in mount.states()
    assert len(os.listdir(server.directory)) == 10


def test_umount_leaves_alone_a_file_system_on_top(mount):
    run(["mount", "-t", "tmpfs", "cover", mount])
    (mount / "kept").touch()
    refused = plaitfs("umount", "--force", mount, check=False)
    assert refused.returncode == 1 and "covers" in refused.stderr
    assert os.listdir(mount) == ["kept"]
    run(["umount", mount])


def test_busy_mount_is_refused_and_lazy_unmount_loses_nothing(server, mount):
    with open(mount / "file", "w") as file:
        refused = plaitfs("umount", mount, check=False)
        assert refused.returncode == 1 and "in use" in refused.stderr and mount.mounted
        plaitfs("umount", "--lazy", mount)
        assert not mount.mounted
        file.write("late")
    assert mount.wait() == 0 and (server.directory / "file").read_text() == "late"


@pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])
def test_hung_mount_is_found_by_any_name_and_can_be_forced_off(lab, server, user):
    mount = lab.mount(server, user=user, cache="none")
    (lab.path / "link").symlink_to(mount.path.name)
    server.pause()
    reader = lab.spawn(["cat", mount / "file"], user=user)
    wait_until(lambda: mount.status()["running"], "a call to hang")
    for name in (f"./{mount.path.name}/", "link", "link/sub/../sub", f"../{lab.path.name}/link"):
        status = plaitfs("status", name, "--json", cwd=lab.path, user=user, timeout=10)
        assert json.loads(status.stdout)["pid"] == mount.pid
    plaitfs("umount", "-f", "link", cwd=lab.path, user=user)
    assert not mount.mounted and not mount.running and reader.wait() == 1


def test_killed_mount_is_explained_and_replaced(mount):
    mount.kill()
    result = plaitfs("status", mount, check=False)
    assert result.returncode == 1 and f"run: plaitfs umount {mount}" in result.stderr
    assert f'plaitfs_up{{mount="{mount}"' in plaitfs("metrics").stdout
    plaitfs("umount", mount)
    mount.start()


def test_status_shows_every_mount_once(lab, server):
    mounts = [lab.mount(server), lab.mount(server, user=USER)]
    bound = lab.directory()
    run(["mount", "--bind", mounts[0], bound])
    shown = json.loads(plaitfs("status", "--json").stdout)
    assert [status["pid"] for status in shown] == [mount.pid for mount in mounts]
    assert json.loads(plaitfs("status", bound, "--json").stdout)["pid"] == mounts[0].pid
    plaitfs("umount", bound)
    (mounts[0] / "file").write_bytes(b"x" * 2048)
    text = plaitfs("status", mounts[0]).stdout
    assert re.search(r"^tcp://\S+ +- +connected .* 2.00 KiB +0$", text, re.M) and "\033" not in text


def test_colour_is_for_terminals(mount):
    def shown(**environment):
        reader, terminal = os.openpty()
        subprocess.run(["plaitfs", "status"], stdout=terminal, check=True,
                       env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment})
        os.close(terminal)
        with open(reader, "rb", 0) as file:
            return file.read(4096)
    assert shown().startswith(b"\033[1m")
    assert b"\033" not in shown(NO_COLOR="1")


def test_only_the_owner_and_root_are_answered(lab, server):
    mount = lab.mount(server, user=USER)
    for words in (["status", mount], ["set", mount, "policy=round-robin"], ["umount", "-f", mount],
                  ["path", "disconnect", mount, server.url()], ["clients"]):
        result = plaitfs(*words, user=OTHER_USER, check=False)
        assert result.returncode == 1 and re.search("only|another user", result.stderr), words
    assert mount.status()["policy"] == "min-inflight" and mount.states() == ["connected"] * 2
    plaitfs("set", mount, "policy=round-robin")
    assert mount.status()["policy"] == "round-robin"


def test_another_users_socket_is_not_taken_for_the_mounts(mount):
    name = control_name(mount)
    with socket.socket(socket.AF_UNIX) as mock:
        with acting_as(USER):
            mock.bind(f"\0{name}zzz")
            mock.listen()
        assert mount.status()["pid"] == mount.pid
        with mock.accept()[0] as caller:
            assert caller.recv(100) == b""


def test_control_socket_outlasts_bad_and_stalled_requests(mount):
    for request in (b"", b"[]", b'{"command":"path"}', b'{"command":"set","key":"0"}', b"[" * 9999):
        with connect_to(mount) as caller:
            caller.sendall(request)
            caller.shutdown(socket.SHUT_WR)
            assert json.loads(caller.recv(4096))["error"]
    with connect_to(mount):
        assert mount.states() == ["connected"] * 2


def test_key_is_changed_only_to_one_that_works(lab):
    server = lab.server(export={"read_only": "no"})
    mount, new = lab.mount(server), lab.directory() / "new"
    plaitfs("keygen", new)
    refused = plaitfs("set", mount, f"key_file={new}", "policy=round-robin", check=False)
    assert refused.returncode == 1 and "keeps its key" in refused.stderr
    assert mount.status()["policy"] == "min-inflight"

    with open(mount / "file", "w") as file:
        server.export["key_file"] = [server.key_file, new]
        server.reload()
        wait_until(lambda: not plaitfs("set", mount, f"key_file={new}", check=False).returncode)
        server.export["key_file"] = new
        server.restart()
        file.write("text")
    assert (server.directory / "file").read_text() == "text"


def test_path_mistakes_are_explained(lab, server):
    mount = lab.mount(server, paths=[server.url(0)])
    for action, rail, cause in [("add", 0, "already"), ("remove", 0, "last path"),
                                ("reconnect", 1, "not one of its paths")]:
        result = mount.path_command(action, server.url(rail), check=False)
        assert result.returncode == 1 and cause in result.stderr
