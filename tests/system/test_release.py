"""An earlier release beside this tree: mixed mounts, a server upgrade, commands and their JSON.

These run only with --release. `scripts/check release` builds each release and gives it to them.
"""

import contextlib
import json
import os
import re
import shutil
from types import SimpleNamespace

import pytest

import test_locks
import test_notices
from harness import BIN, RELEASE_BIN, opened, run, wait_until
from harness.faults import lose_replies
from harness.load import Load
from harness.program import Program
from sharing import LOCK_KINDS, UNLOCK, WRITE, can_lock, count_under_lock, lock

pytestmark = pytest.mark.only_with("release")

OLD, NEW = RELEASE_BIN, BIN
QUICK = {"heartbeat": "50ms", "path_timeout": "200ms"}


def either(name):
    return pytest.mark.parametrize(name, [OLD, NEW], ids=[f"old_{name}", f"new_{name}"])


def runs_from(daemon):
    return os.path.dirname(os.readlink(f"/proc/{daemon.pid}/exe"))


@either("daemon")
def test_old_and_new_mounts_share_notices_and_locks(lab, rails, daemon):
    server = lab.server(programs=daemon)
    old, new = (lab.mount(server, programs=programs, **QUICK) for programs in (OLD, NEW))
    assert [runs_from(each) for each in (server, old, new)] == [str(daemon), str(OLD), str(NEW)]
    for changer, watcher in [(old, new), (new, old)]:
        top = changer.path.name
        (server.directory / top).mkdir()
        pair = SimpleNamespace(a=changer / top, b=watcher / top, stored=server.directory / top,
                               mount_b=watcher)
        test_notices.test_every_kind_of_change_shows(pair, "a")
    for kind in LOCK_KINDS:
        count_under_lock([old / f"{kind}.count", new / f"{kind}.count"], kind, 20)
        assert (server.directory / f"{kind}.count").read_text() == "40"
    test_locks.hold_through(rails[0].cut, old, new)
    test_locks.hold_through(rails[0].mend, new, old)


def upgrade(server, kill=False):
    """Replace the release's server by this tree's, on the same command line and files."""
    def files():
        return server.config_file.read_bytes(), server.key_file.read_bytes()
    before = files()
    assert runs_from(server) == str(OLD)
    server.programs = NEW
    server.restart(kill)
    assert runs_from(server) == str(NEW) and files() == before


def inode_numbers(top):
    return {path.relative_to(top): path.lstat().st_ino for path in [top, *top.rglob("*")]}


@either("client")
@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_upgrade_under_load_keeps_writes_locks_and_inode_numbers(lab, client, kill):
    def hold(pause):
        held = {kind: os.open(mount / kind, os.O_RDWR | os.O_CREAT | os.O_APPEND)
                for kind in LOCK_KINDS}
        nested = os.open(mount / "kept/nested/sub/file", os.O_RDONLY)
        for kind, fd in held.items():
            lock(fd, kind)
            os.write(fd, b"before ")
        numbers = [os.fstat(fd).st_ino for fd in (nested, *held.values())]
        pause()
        for fd in held.values():
            os.write(fd, b"after")
            os.fsync(fd)
        assert os.read(nested, 9) == b"text"
        assert [os.fstat(fd).st_ino for fd in (nested, *held.values())] == numbers
        pause()
        for kind, fd in held.items():
            lock(fd, kind, UNLOCK)

    server = lab.server(programs=OLD, settings={"grace_period": "2s"})
    kept = server.directory / "kept"
    kept.mkdir()
    # The numbers of a file system below the export are of the server's own making.
    for top in (kept, lab.tmpfs(kept / "nested")):
        (top / "sub").mkdir()
        (top / "sub/file").write_text("text")
    mount = lab.mount(server, programs=client)
    numbers, session = inode_numbers(mount / "kept"), mount.status()["session"]
    with Program(hold) as holder, Load(mount, crashes=kill) as load:
        holder.wait()
        upgrade(server, kill)
        load.advance(10)
        holder.go_on()
        holder.wait()
        other = lab.mount(server, programs=NEW)
        for kind in LOCK_KINDS:
            assert not can_lock(server.directory / kind, kind) and not can_lock(other / kind, kind)
        holder.finish()
    for kind in LOCK_KINDS:
        assert can_lock(other / kind, kind)
        assert (server.directory / kind).read_text() == "before after"
    assert inode_numbers(other / "kept") == inode_numbers(mount / "kept") == numbers
    assert mount.status()["session"] == session


@either("client")
def test_append_whose_reply_the_old_server_lost_is_not_repeated_by_the_new(lab, rails, client):
    def append(pause):
        with opened(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            pause()
            os.write(fd, b"once\n")
    server = lab.server(programs=OLD, settings={"grace_period": "2s"})
    mount = lab.mount(server, programs=client, paths=[server.url(0)])
    with Program(append) as program:
        program.wait()
        lose_replies(rails[0])
        program.go_on()
        wait_until((server.directory / "log").read_text, "the append to arrive")
        upgrade(server)
        assert not program.has_news()
        rails[0].mend()
        program.wait()
    assert (server.directory / "log").read_text() == "once\n"


@contextlib.contextmanager
def busy(lab, programs):
    """A mount whose reports have something in every list: traffic, a lock and a waiting call."""
    def hold(pause):
        lock(os.open(mount / "held", os.O_RDWR | os.O_CREAT), "posix", WRITE, 10, 20)
        pause()
        lock(os.open(mount / "wanted", os.O_RDWR), "flock", wait=True)

    def write(pause):
        with opened(mount / "load", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as fd:
            while os.pwrite(fd, bytes(4096), 0):
                pass
    server = lab.server(programs=programs, export={"read_only": "no"})
    mount = lab.mount(server, programs=programs)
    with opened(server.directory / "wanted") as wanted, Program(hold) as holder, Program(write):
        lock(wanted, "flock")
        holder.wait()
        holder.go_on()
        wait_until(lambda: {"lock", "write"} <= set(+mount.ops()) and
                   any(call["name"] == "wanted" for call in mount.status()["running"]),
                   "the traffic and the waiting call")
        yield mount
    mount.close()
    server.stop()


def fields(value, path, merge):
    """The path and type of everything in a JSON value. merge joins those of a list's items."""
    found = {f"{path}: {type(value).__name__}"}
    if isinstance(value, dict):
        found.update(*(fields(item, f"{path}.{key}", merge) for key, item in value.items()))
    elif isinstance(value, list) and value:
        found |= merge(*(fields(item, f"{path}[]", merge) for item in value))
    return found


def empty_lists(found):
    lists = [field.removesuffix(": list") for field in found if field.endswith(": list")]
    return [path for path in lists if not any(field.startswith(f"{path}[]") for field in found)]


def promises(programs, mount):
    """All that a script may rely on in the reports of these programs, as a set of phrases."""
    def output(*words, check=True):
        return run([programs / "plaitfs", *words], check=check).stdout

    def rates(*words):
        def with_traffic():
            sample = json.loads(output("top", *words, "--json", "-n", 1, "-i", "50ms"))
            return sample["ops"] and sample["processes"] and sample
        return wait_until(with_traffic, "an interval with traffic")
    target = [mount.source, "-o", f"key_file={mount.server.key_file},path={mount.urls[0]}"]
    reports = {
        "status": json.loads(output("status", "--json")),
        "status DIR": json.loads(output("status", mount, "--json")),
        "top": rates(),
        "top DIR": rates(mount),
        "clients": json.loads(output("clients", "--json")),
        "metrics": json.loads(output("metrics", "--json")),
        "metrics DIR": json.loads(output("metrics", mount, "--json")),
        "doctor": json.loads(output("doctor", "--json", check=False)),
        "doctor EXPORT": json.loads(output("doctor", *target, "--json", check=False)),
    }
    found = set()
    for name, report in reports.items():
        found |= fields(report, name, set.union)
        found |= {f"always {field}" for field in fields(report, name, set.intersection)}
    found |= {f"doctor checks {check['check']}" for check in reports["doctor EXPORT"]["checks"]}
    text = output("metrics")
    found |= set(re.findall(r"^# TYPE .*", text, re.M))
    for name, labels in re.findall(r"^(\w+){(.*)} ", text, re.M):
        found |= {f"{name} has the label {label}" for label in re.findall(r'(\w+)="', labels)}
    # A command shows 0 for a number that its daemon no longer sends under that name.
    for name in ("plaitfs_queue_depth", "plaitfs_lanes", "plaitfs_nodes", "plaitfs_open_files",
                 "plaitfs_requests_total", "plaitfs_path_written_bytes_total", "plaitfsd_locks",
                 "plaitfsd_sessions", "plaitfsd_requests_total", "plaitfsd_written_bytes_total",
                 "plaitfsd_request_duration_seconds"):
        assert any(sample["value"] for sample in reports["metrics"][name]["samples"]), name
    return found


def test_no_json_field_or_metric_has_gone_or_changed_its_type(lab):
    found = {}
    for daemons in (OLD, NEW):
        with busy(lab, daemons) as mount:
            for commands in (OLD, NEW):
                found[commands, daemons] = promises(commands, mount)
    released = found.pop((OLD, OLD))
    assert not empty_lists({field for field in released if not field.startswith("always")})
    for (commands, daemons), kept in found.items():
        gone = "\n".join(sorted(released - kept))
        assert not gone, f"gone with {commands}/plaitfs and the daemons in {daemons}:\n{gone}"

    names = re.findall(r"^  (\w+)  ", run([OLD / "plaitfs", "--help"]).stdout, re.M)
    assert {name for name in names if "--json" in run([OLD / "plaitfs", name, "--help"]).stdout} \
        == {field.split(":")[0] for field in released if re.match(r"\w+:", field)}


def test_mount_of_the_first_release_is_told_that_it_cannot_hand_over(lab, server):
    mount = lab.mount(server, programs=OLD)
    result = run([NEW / "plaitfs", "upgrade"], check=False)
    assert result.returncode == 1 and "release 0.1.0, which cannot hand over" in result.stderr
    (mount / "file").touch()


def test_mount_is_not_handed_to_the_first_release(lab, server):
    programs = lab.directory()
    shutil.copy(NEW / "plaitfs", programs)
    mount = lab.mount(server, programs=programs)
    (programs / "plaitfs").unlink()
    shutil.copy(OLD / "plaitfs", programs)
    result = run([NEW / "plaitfs", "upgrade"], check=False)
    assert "cannot take over: plaitfs 0.1.0" in result.stderr
    (mount / "file").touch()


def test_reports_of_a_dead_mount_keep_their_fields(mount):
    mount.kill()
    for words in (["status"], ["metrics", mount]):
        old, new = (fields(json.loads(run([programs / "plaitfs", *words, "--json"],
                                          check=False).stdout), words[0], set.union)
                    for programs in (OLD, NEW))
        assert not empty_lists(old) and not old - new


@pytest.mark.parametrize("commands, daemons", [(OLD, NEW), (NEW, OLD)],
                         ids=["old_commands", "new_commands"])
def test_commands_control_the_other_versions_daemons(lab, commands, daemons):
    def command(*words):
        return run([commands / "plaitfs", *words]).stdout
    key = lab.directory() / "key"
    command("keygen", key)
    server = lab.server(programs=daemons, start=False)
    server.export["key_file"] = [server.key_file, key]
    server.start()
    mount = lab.mount(server, programs=daemons)
    url, session = server.url(1), mount.status()["session"]
    assert url in command("status") and url in command("top", "-n", 1, "-i", "20ms")
    assert session[:8] in command("clients")

    for verb, states in [("disconnect", ["disconnected"]), ("reconnect", ["connected"]),
                         ("remove", []), ("add", ["connected"])]:
        command("path", verb, mount, url)
        mount.wait_for_states("connected", *states)
    command("set", mount, "policy=round-robin", f"key_file={key}")
    assert mount.status()["policy"] == "round-robin"
    server.export["key_file"] = key
    server.restart()
    (mount / "file").write_text("text")
    assert (server.directory / "file").read_text() == "text"

    command("evict", "--ban", mount.status()["session"])
    wait_until(lambda: all("evict" in path["reason"] for path in mount.paths()), "the refusal")
    command("umount", mount)
    assert not mount.mounted and mount.wait() == 0


def test_release_that_cannot_encrypt_is_refused_by_the_settings_name(lab):
    old_client = lab.mount(lab.server(args=["--encrypt"]), programs=OLD, start=False)
    old_server = lab.mount(lab.server(programs=OLD), encrypt="yes", start=False)
    for mount, words in ((old_client, "encrypt = yes"), (old_server, "encrypt=yes")):
        result = run(mount.command(), check=False)
        assert result.returncode and words in result.stderr and not mount.mounted
