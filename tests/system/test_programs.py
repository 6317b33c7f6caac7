"""Real programs, each judged by its own checks."""

import hashlib
import random

import pytest

from harness import SOURCE, USER, noise, run, wait_until
from sharing import on_each

GIT = "git -c user.name=a -c user.email=a@localhost"


@pytest.fixture
def other(lab, server):
    return lab.mount(server)


@pytest.fixture
def origin(lab):
    """A local tree with something of everything."""
    top = lab.directory()
    run(f"""cp -r {SOURCE}/src/util {SOURCE}/src/proto .
            ln util/loop/loop.c hard; ln -s util/loop/loop.h soft; mkfifo fifo; mkdir empty
            head -c 3M /dev/urandom >large; truncate -s 5M sparse
            chown {USER.uid}:{USER.gid} large; chmod 4755 large; chmod 2775 empty
            setfacl -m u:{USER.uid}:rw sparse; setfacl -d -m g:{USER.gid}:rx empty
            setfattr -n user.colour -v blue hard""", cwd=top)
    return top


def test_git_clones_collects_and_checks(origin, mount, other):
    run(f"git init -q; git add .; {GIT} commit -qm first", cwd=origin)
    run(f"git clone -q --no-local {origin} clone; cd clone; echo more >>hard; "
        f"{GIT} commit -qam second; git gc -q --prune=now; git fsck --strict", cwd=mount)
    checked = run("git fsck --strict; git status --short; git log --format=%s", cwd=other / "clone")
    assert (checked.stdout, checked.stderr) == ("second\nfirst\n", "")


def test_second_rsync_changes_nothing(origin, mount, other):
    def rsync(target, *options):
        return run(["rsync", "-aHAX", "--itemize-changes", *options, f"{origin}/", target / "copy"])
    assert "large" in rsync(mount).stdout
    assert rsync(mount).stdout == ""
    assert rsync(other, "--checksum").stdout == ""
    assert rsync(mount.server.directory, "--checksum").stdout == ""


def test_tar_sees_no_file_change_as_it_reads(lab, origin, mount, other):
    tar = "tar --acls --xattrs"
    run(f"{tar} -cf {lab.path}/in.tar -C {origin} .; mkdir {mount}/copy")
    for step in (f"{tar} -xf {lab.path}/in.tar -C {mount}/copy",
                 f"{tar} -cf {mount}/out.tar -C {mount}/copy .",
                 f"{tar} -cf {other}/out.tar -C {other}/copy .",
                 f"{tar} --compare -f {mount}/out.tar -C {origin}"):
        done = run(step)
        assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("editor", ["mount", "server"])
def test_make_rebuilds_what_was_edited_elsewhere(server, mount, other, editor):
    top = other.path if editor == "mount" else server.directory
    (top / "Makefile").write_text("main: main.o part.o\n")
    (top / "main.c").write_text("int part(void); int main(void) { return part(); }\n")
    for version in (1, 2, 3):
        (top / "part.c").write_text(f"int part(void) {{ return {version}; }}\n")
        # make only stats its sources, so it learns of the edit by a notice.
        wait_until(lambda: run("make -q", cwd=mount, check=False).returncode, "the edit", 5)
        built = run("make", cwd=mount)
        assert ("main.c" in built.stdout) == (version == 1) and built.stderr == ""
        assert run([other / "main"], check=False).returncode == version


def insert_from_all(mounts, journal_mode, after_every_tenth):
    """Each row is numbered by a count of the rows, so a stale read breaks the primary key."""
    insert = "begin immediate; insert into log select count(*), randomblob(9000) from log; commit;"
    script = ".timeout 30000\npragma synchronous = off;\n" + (insert * 10 + after_every_tenth) * 10
    run(["sqlite3", mounts[0] / "db", f"pragma journal_mode = {journal_mode}",
         "create table log (number integer primary key, padding)"])
    on_each(mounts, lambda _, mount: run(["sqlite3", "-bail", mount / "db"], input=script))
    for top in (*mounts, mounts[0].server.directory):
        checked = run(["sqlite3", top / "db", "pragma integrity_check", "select count(*) from log"])
        assert checked.stdout == f"ok\n{100 * len(mounts)}\n"


def test_sqlite_writers_on_two_mounts_share_a_rollback_journal(mount, other):
    insert_from_all([mount, other] * 2, "delete", "update log set padding = null; vacuum;")


def test_sqlite_writers_on_one_mount_share_a_write_ahead_log(mount):
    insert_from_all([mount] * 3, "wal", "pragma wal_checkpoint;")


def test_virtual_environment_made_on_one_mount_runs_on_another(mount, other):
    run(["/usr/bin/python3", "-m", "venv", "--without-pip", mount / "venv"])
    packages, = mount.path.glob("venv/lib/*/site-packages")
    run(f"/usr/bin/python3 -m zipfile -e /usr/share/python-wheels/pip-*.whl {packages}")
    for top in (mount, other):
        assert str(top) in run([top / "venv/bin/python", "-m", "pip", "--version"]).stdout


@pytest.mark.parametrize("cache", ["auto", "static"])
def test_many_processes_read_small_files_in_shuffled_order(lab, server, cache):
    sums = {}
    for number in range(1000):
        name, data = f"class{number % 10}/{number}", noise(number * 37 % 20_000, number)
        (server.directory / name).parent.mkdir(exist_ok=True)
        (server.directory / name).write_bytes(data)
        sums[name] = hashlib.md5(data).hexdigest()
    mount = lab.mount(server, cache=cache, lanes=4)

    def check(seed, top):
        lines = [f"{digest}  {name}\n" for name, digest in sums.items()]
        random.Random(seed).shuffle(lines)
        run(["md5sum", "--check", "--quiet", "--strict"], input="".join(lines), cwd=top)
    on_each([mount] * 8, check)
