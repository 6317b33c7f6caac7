"""What everyday work sends from a warm mount, for a user who owns none of the files."""

import mmap
import os
import re
import shutil
import time

import pytest

from harness import USER, noise, opened, plaitfs, run
from sharing import READ, WRITE, as_user, holding, paused, requests_for, wait_until_idle

PYTHON = "/usr/bin/python3"
MODES = pytest.mark.parametrize("cache", ["auto", "loose"])
# A file that changed this lately could change again unnoticed, so its pages are not kept.
SETTLED_S = 0.15


def sent_when_warm(mount, action):
    time.sleep(SETTLED_S)
    action()
    wait_until_idle(mount)
    return requests_for(mount, action)


def make_files(top, count):
    top.mkdir()
    for number in range(count):
        (top / f"file{number}").write_text("text")


@pytest.mark.parametrize("cache, most", [("auto", 2000), ("loose", 50)])
def test_import_of_large_packages(lab, server, cache, most):
    packages = ["numpy", "scipy", "pandas"]
    for name in packages:
        shutil.copytree(f"/usr/lib/python3/dist-packages/{name}", server.directory / name,
                        ignore=lambda _, names: {"tests"} & {*names})
    mount = lab.mount(server, cache=cache)

    def start():
        found = run([PYTHON, "-c", "import numpy, scipy.stats, pandas; print(pandas.__file__)"],
                    user=USER, env={"PYTHONPATH": str(mount)}, cwd="/").stdout
        assert found.startswith(str(mount))
    sent = sent_when_warm(mount, start)
    assert sent.total() <= most, sent


@MODES
@pytest.mark.parametrize("labelled", [False, True], ids=["plain", "with ACLs"])
def test_long_listing(lab, server, cache, labelled):
    make_files(server.directory / "many", 3000)
    if labelled:
        run(["setfacl", "-R", "-m", "u:4321:r", server.directory])
    mount = lab.mount(server, cache=cache)

    def listing():
        lines = run(["ls", "-l", mount / "many"], user=USER).stdout.splitlines()[1:]
        assert [line[10] for line in lines] == ["+" if labelled else " "] * 3000
    sent = sent_when_warm(mount, listing)
    assert sent.total() <= 30, sent


def test_first_long_listing_asks_nothing_about_each_file(server, mount):
    make_files(server.directory / "many", 3000)
    sent = requests_for(mount, lambda: run(["ls", "-l", mount / "many"], user=USER))
    assert sent.total() <= 30, sent


@MODES
def test_stat_by_absolute_path(lab, server, cache):
    make_files(server.directory / "few", 1)
    mount = lab.mount(server, cache=cache)
    sent = sent_when_warm(mount, lambda: [as_user(os.stat, mount / "few/file0")
                                          for _ in range(1000)])
    assert sent.total() <= 10, sent


@pytest.mark.parametrize("cache, most", [("auto", 1010), ("loose", 10)])
def test_missing_name(lab, server, cache, most):
    mount = lab.mount(server, cache=cache)

    def try_it():
        assert not any(as_user(os.path.exists, mount / "missing") for _ in range(1000))
    sent = sent_when_warm(mount, try_it)
    assert sent.total() <= most, sent


def test_disk_usage_of_hard_links(lab, server):
    make_files(server.directory / "packages", 3000)
    run("cp -al packages environment", cwd=server.directory)
    mount = lab.mount(server, cache="loose")
    wanted = run(["du", "-s", "."], cwd=server.directory).stdout.split()[0]

    def measure():
        assert run(["du", "-s", mount], user=USER).stdout.split()[0] == wanted
    measure()
    time.sleep(1.2)  # Outlasts a short grant.
    sent = requests_for(mount, measure)
    assert sent.total() <= 60, sent


@pytest.mark.no_bystanders("they would wait for the server")
@pytest.mark.parametrize("labelled", [False, True], ids=["plain", "with ACLs"])
def test_static_mount_serves_a_user_while_the_server_is_down(lab, server, labelled):
    make_files(server.directory / "few", 10)
    if labelled:
        run(["setfacl", "-R", "-m", "u:4321:r", server.directory])
    mount = lab.mount(server, cache="static")

    def look():
        return run(f"ls -l {mount}/few; cat {mount}/few/*; test ! -e {mount}/missing",
                   user=USER, timeout=10).stdout
    first = look()
    with paused(server):
        assert look() == first
    assert first.endswith("text" * 10)


@pytest.mark.parametrize("mode, group", [(0o755, 0), (0o750, USER.gid)], ids=["other", "group"])
def test_server_answers_at_once_whoever_the_mode_allows(lab, server, mode, group):
    make_files(server.directory / "few", 1)
    for path in (server.directory / "few", server.directory / "few/file0"):
        os.chown(path, 4321, group)
        path.chmod(mode)
    mount = lab.mount(server)

    def read():
        for _ in range(200):
            assert not as_user(os.path.exists, mount / "few/missing")
            assert as_user((mount / "few/file0").read_text) == "text"
    sent_when_warm(mount, read)
    metrics = plaitfs("metrics").stdout
    for op in ("lookup", "open"):
        served, by_workers = (
            int(re.search(rf'^plaitfsd_{name}_total{{.*op="{op}".* (\d+)$', metrics, re.M)[1])
            for name in ("requests", "requests_handed_off"))
        assert served >= 400 and by_workers <= 20, op


@pytest.mark.no_bystanders("their reads would be counted")
@pytest.mark.parametrize("kind, mode", [("flock", READ), ("flock", WRITE), ("posix", READ)])
def test_lock_keeps_the_pages_of_an_unchanged_file(lab, kind, mode):
    server = lab.server(directory=lab.disk())
    (server.directory / "file").write_bytes(data := noise(1 << 20))
    mount = lab.mount(server)

    def read():
        with opened(mount / "file", os.O_RDONLY) as fd, holding(fd, kind, mode):
            assert os.pread(fd, len(data), 0) == data
    assert not sent_when_warm(mount, read)["read"]


@pytest.mark.parametrize("storage", ["disk", "tmpfs"])
def test_lock_shows_each_store_through_a_mapping_on_the_server(lab, storage):
    server = lab.server(directory=getattr(lab, storage)())
    (server.directory / "file").write_bytes(bytes(8192))
    mount = lab.mount(server)
    with (opened(server.directory / "file") as stored, mmap.mmap(stored, 8192) as mapping,
          opened(mount / "file", os.O_RDONLY) as fd):
        for number in range(1, 5):
            mapping[0] = number
            time.sleep(SETTLED_S)
            for _ in range(2):
                with holding(fd, "flock", READ):
                    assert os.pread(fd, 1, 0)[0] == number
