"""An earlier release beside this tree.

What any release stored must open. The last release is upgraded under load, the server first, and
its reports keep their fields. The programs of the releases before it are refused.

These run only with --release. `scripts/check release` builds each release and gives it to them.
"""

import contextlib
import json
import os
import re
import time
from types import SimpleNamespace
from unittest import mock

import pytest

import test_locks
import test_notices
from harness import BIN, RELEASE_BIN, assert_same, noise, opened, plaitfs, run, wait_until
from harness.faults import lose_replies
from harness.load import Load
from harness.program import Program
from harness.ring import Ring, library
from sharing import (LOCK_KINDS, UNLOCK, WRITE, can_lock, count_under_lock, lock, requests_for,
                     start_waiting)
from test_upgrade import install

pytestmark = pytest.mark.only_with("release")
last_release = pytest.mark.not_with("before_last")
before_last = pytest.mark.only_with("before_last")
stopped_or_killed = pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])

OLD, NEW = RELEASE_BIN, BIN
QUICK = {"heartbeat": "50ms", "path_timeout": "200ms"}
SERVER_FIRST = "upgrade the server first"
MOUNT_AGAIN = "unmount and mount again"


def runs_from(daemon):
    return os.path.dirname(os.readlink(f"/proc/{daemon.pid}/exe"))


def version_of(programs):
    return run([programs / "plaitfs", "--version"]).stdout.split()[1]


def old_server(lab, **options):
    return lab.server(programs=OLD, settings={"grace_period": "2s"}, **options)


def old_mount(lab, server, **options):
    """A mount of the release, on a machine where this tree's program has since been installed."""
    programs = lab.directory()
    install(programs, OLD / "plaitfs")
    mount = lab.mount(server, programs=programs, **options)
    install(programs, NEW / "plaitfs")
    return mount


def replace_server(server, programs, kill=False):
    """Restart it from those programs, on the same command line and files."""
    def files():
        return server.config_file.read_bytes(), server.key_file.read_bytes()
    before = files()
    assert runs_from(server) != str(programs)
    server.programs = programs
    server.restart(kill)
    assert runs_from(server) == str(programs) and files() == before


def make_tree(lab, server):
    """The inode numbers of a file system below the export are of the server's own making."""
    kept = server.directory / "kept"
    kept.mkdir()
    for top in (kept, lab.tmpfs(kept / "nested")):
        (top / "sub").mkdir()
        (top / "sub/file").write_text("text")


def inode_numbers(top):
    return {path.relative_to(top): path.lstat().st_ino for path in [top, *top.rglob("*")]}


def wait_for_refusal(mount, words):
    wait_until(lambda: all(words in path["reason"] for path in mount.paths()), f"'{words}'")
    mount.wait_for_log(words)


@stopped_or_killed
def test_stored_key_and_state_open_with_the_same_inode_numbers(lab, kill):
    def hold(pause):
        with opened(old / "held") as fd:
            os.write(fd, b"text")
            os.fsync(fd)
            lock(fd, "flock")
            pause()

    def identity():
        """The boot file changes at each start, and the directories hold sessions."""
        return {path.name: path.read_bytes() for path in server.state_dir.iterdir()
                if path.is_file() and path.name != "boot"}
    server = old_server(lab, start=False)
    server.key_file.unlink()
    run([OLD / "plaitfs", "keygen", server.key_file])
    server.start()
    make_tree(lab, server)
    old = lab.mount(server, programs=OLD)
    numbers = inode_numbers(old / "kept")
    with Program(hold) as holder:
        holder.wait()
        stored = identity()
        (server.kill if kill else server.stop)()
        old.kill()
    server.programs = NEW
    server.start()
    new = lab.mount(server)
    assert inode_numbers(new / "kept") == numbers
    assert (new / "held").read_text() == (new / "kept/nested/sub/file").read_text() == "text"
    assert stored and stored.items() <= identity().items()
    # The old mount's lock is on record, so the server waits for it and then lets it go.
    assert "reclaim" in server.log
    wait_until(lambda: can_lock(new / "held", "flock"), "the grace period to end")


@pytest.mark.parametrize("encrypt", [None, "yes"], ids=["plain", "insisting on encryption"])
def test_new_mount_refuses_the_old_server_at_once(lab, encrypt):
    mount = lab.mount(old_server(lab), encrypt=encrypt, start=False)
    began = time.monotonic()
    result = run(mount.command(), check=False)
    assert result.returncode and SERVER_FIRST in result.stderr and not mount.mounted
    assert time.monotonic() - began < 5, "it waited for the 10 s that connecting may take"


def test_exports_refuses_the_old_server(lab):
    server = old_server(lab)
    result = plaitfs("exports", server.source, "-o",
                     f"key_file={server.key_file},path={server.url(0)}", check=False)
    assert result.returncode == 1 and SERVER_FIRST in result.stderr


@before_last
@pytest.mark.parametrize("args", [[], ["--encrypt"]], ids=["plain", "requiring encryption"])
def test_mount_before_the_last_release_is_refused(lab, args):
    mount = lab.mount(lab.server(args=args), programs=OLD, start=False)
    result = run(mount.command(), check=False)
    assert result.returncode and MOUNT_AGAIN in result.stderr and not mount.mounted
    mount.server.wait_for_log("too old for this server")


@before_last
def test_running_mount_before_the_last_release_is_told_to_mount_again(lab):
    server = old_server(lab)
    mount = old_mount(lab, server)
    (mount / "file").write_text("text")
    for command in ("upgrade", "quota"):
        result = plaitfs(command, mount, check=False)
        assert result.returncode == 1 and MOUNT_AGAIN in result.stderr
    replace_server(server, NEW)
    wait_for_refusal(mount, MOUNT_AGAIN)
    plaitfs("umount", "--force", mount)
    mount.reap()
    mount.start()
    assert mount.status()["version"] == version_of(NEW) and (mount / "file").read_text() == "text"


@last_release
def test_new_mount_waits_while_its_server_is_the_old_one_again(lab):
    def append(pause):
        with opened(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_SYNC) as fd:
            os.write(fd, b"before ")
            pause()
            os.write(fd, b"after")
    server = lab.server(settings={"grace_period": "2s"})
    mount = lab.mount(server)
    with Program(append) as program:
        program.wait()
        replace_server(server, OLD)
        program.go_on()
        wait_for_refusal(mount, SERVER_FIRST)
        assert mount.states() == ["reconnecting"] * 2 and not program.has_news()
        replace_server(server, NEW)
        program.wait()
    assert (server.directory / "log").read_text() == "before after"


@last_release
def test_old_mount_is_not_upgraded_before_its_server(lab):
    server = old_server(lab)
    mount = old_mount(lab, server)
    with Load(mount) as load:
        result = plaitfs("upgrade", mount, check=False)
        assert result.returncode == 1 and SERVER_FIRST in result.stderr
        assert mount.status()["version"] == version_of(OLD)
        load.advance()
        replace_server(server, NEW)
        plaitfs("upgrade", mount)
        load.advance()
    assert mount.status()["version"] == version_of(NEW)


@last_release
def test_old_and_new_mounts_share_notices_and_locks(lab, rails, server):
    old, new = (lab.mount(server, programs=programs, **QUICK) for programs in (OLD, NEW))
    assert [runs_from(each) for each in (server, old, new)] == [str(NEW), str(OLD), str(NEW)]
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


@last_release
@pytest.mark.parametrize("kill, cache, encrypt", [
    (False, "auto", "no"), (True, "auto", "yes"), (False, "loose", "yes"), (True, "loose", "no")],
    ids=["stopped", "killed, encrypted", "stopped, loose, encrypted", "killed, loose"])
def test_jobs_go_on_through_the_upgrade_of_the_server_and_then_the_mount(lab, kill, cache, encrypt):
    steps = ("old", "server", "mount")

    def job(pause):
        """Has files, locks and a ring of the release's library, and uses them after each step."""
        held = {kind: os.open(mount / kind, os.O_RDWR | os.O_CREAT | os.O_APPEND)
                for kind in LOCK_KINDS}
        nested = os.open(mount / "kept/nested/sub/file", os.O_RDONLY)
        for kind, fd in held.items():
            lock(fd, kind)
        numbers = [os.fstat(fd).st_ino for fd in (nested, *held.values())]
        library.cache_clear()
        with mock.patch("harness.ring.BIN", OLD), Ring(mount.path) as ring:
            attached = ring.attach(mount / "ring", os.O_RDWR | os.O_CREAT)
            for number, step in enumerate(steps):
                for fd in held.values():
                    os.write(fd, f"{step} ".encode())
                    os.fsync(fd)
                assert os.pread(nested, 9, 0) == b"text"
                assert [os.fstat(fd).st_ino for fd in (nested, *held.values())] == numbers
                data = noise(20_000, number)
                assert ring.pwrite(attached, data) == len(data)
                assert_same(ring.pread(attached, len(data)), data)
                pause()
        for kind, fd in held.items():
            lock(fd, kind, UNLOCK)

    def miss(*names):
        """Look for them until the kernel has cached that they are missing, where it may."""
        def look():
            assert not any((mount / "kept" / name).exists() for name in names)
        look()
        if cache == "loose":
            wait_until(lambda: not requests_for(mount, look), "missing names to be cached")

    def check_step(step):
        load.advance(10)
        holder.finish()
        for kind in LOCK_KINDS:
            assert not can_lock(server.directory / kind, kind) and not can_lock(other / kind, kind)
        (other / "kept" / step).write_text(step)
        wait_until((mount / "kept" / step).exists, "a name that was missing", 5)
        assert (mount / "kept" / step).read_text() == step
        (mount / "kept" / step).unlink()

    server = old_server(lab, export={"encrypt": encrypt})
    make_tree(lab, server)
    mount = old_mount(lab, server, cache=cache)
    numbers, session = inode_numbers(mount / "kept"), mount.status()["session"]
    with Program(job) as holder:
        holder.wait()
        miss("server")
        with Load(mount, crashes=kill) as load:
            replace_server(server, NEW, kill)
            other = lab.mount(server)
            check_step("server")
        miss("mount", "own")
        with Load(mount) as load, opened(mount / "flock") as wanted:
            waiter = start_waiting(mount, lock, wanted, "flock", wait=True)
            said = plaitfs("upgrade", mount).stdout
            assert said == f"{mount}: upgraded from {version_of(OLD)} to {version_of(NEW)}\n"
            (mount / "kept/own").mkdir()
            (mount / "kept/own").rmdir()
            check_step("mount")
            assert not waiter.done()
            holder.finish()
            waiter.result()
    for kind in LOCK_KINDS:
        wait_until(lambda: can_lock(other / kind, kind), "the lock to be free")
        assert (server.directory / kind).read_text() == "old server mount "
    assert inode_numbers(other / "kept") == inode_numbers(mount / "kept") == numbers
    assert mount.status()["session"] == session


@last_release
def test_append_whose_reply_the_old_server_lost_is_not_repeated_by_the_new(lab, rails):
    def append(pause):
        with opened(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            pause()
            os.write(fd, b"once\n")
    server = old_server(lab)
    mount = lab.mount(server, programs=OLD, paths=[server.url(0)])
    with Program(append) as program:
        program.wait()
        lose_replies(rails[0])
        program.go_on()
        wait_until((server.directory / "log").read_text, "the append to arrive")
        replace_server(server, NEW)
        assert not program.has_news()
        rails[0].mend()
        program.wait()
    assert (server.directory / "log").read_text() == "once\n"


@contextlib.contextmanager
def busy(lab, server_programs, mount_programs):
    """A mount whose reports have something in every list: traffic, a lock and a waiting call."""
    def hold(pause):
        lock(os.open(mount / "held", os.O_RDWR | os.O_CREAT), "posix", WRITE, 10, 20)
        pause()
        lock(os.open(mount / "wanted", os.O_RDWR), "flock", wait=True)

    def write(pause):
        with opened(mount / "load", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as fd:
            while os.pwrite(fd, bytes(4096), 0):
                pass
    server = lab.server(programs=server_programs, export={"read_only": "no"})
    mount = lab.mount(server, programs=mount_programs)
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
        "exports": json.loads(output("exports", *target, "--json")),
        "quota": json.loads(output("quota", "--json")),
        "quota DIR": json.loads(output("quota", mount, "--json")),
        "bench": json.loads(output("bench", mount, "--json", "--size=1M", "--time=10ms")),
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


@last_release
def test_no_json_field_or_metric_has_gone_or_changed_its_type(lab):
    with busy(lab, OLD, OLD) as mount:
        released = promises(OLD, mount)
    # Tests cannot count on a kernel with quotas.
    assert set(empty_lists({field for field in released if not field.startswith("always")})) \
        <= {"quota[].quotas", "quota DIR.quotas"}
    for mount_programs in (OLD, NEW):
        with busy(lab, NEW, mount_programs) as mount:
            gone = "\n".join(sorted(released - promises(NEW, mount)))
        assert not gone, f"gone with a mount from {mount_programs}:\n{gone}"

    names = re.findall(r"^  (\w+)  ", run([OLD / "plaitfs", "--help"]).stdout, re.M)
    assert {name for name in names if "--json" in run([OLD / "plaitfs", name, "--help"]).stdout} \
        == {field.split(":")[0] for field in released if re.match(r"\w+:", field)}


@last_release
def test_reports_of_a_dead_mount_keep_their_fields(mount):
    mount.kill()
    for words in (["status"], ["metrics", mount]):
        old, new = (fields(json.loads(run([programs / "plaitfs", *words, "--json"],
                                          check=False).stdout), words[0], set.union)
                    for programs in (OLD, NEW))
        assert not empty_lists(old) and not old - new


@last_release
def test_new_commands_control_the_old_mount(lab):
    def command(*words):
        return plaitfs(*words).stdout
    key = lab.directory() / "key"
    command("keygen", key)
    server = lab.server(start=False)
    server.export["key_file"] = [server.key_file, key]
    server.start()
    mount = lab.mount(server, programs=OLD)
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
