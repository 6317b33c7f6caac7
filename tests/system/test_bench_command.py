"""plaitfs bench."""

import json
import os
import re
import signal

import pytest

from harness import USER, plaitfs, run

QUICK = ["--size", "4M", "--time", "50ms"]


@pytest.mark.also_in_guest
def test_user_gets_figures_for_the_mount_and_the_ring(server, mount):
    server.directory.chmod(0o777)
    shown = plaitfs("bench", mount, "--json", *QUICK, user=USER)
    rows = {row["name"]: row for row in json.loads(shown.stdout)["rows"]}
    assert rows.pop("create_files")["ring"] is None
    assert len(rows) == 5 and all(row["mount"] > 0 and row["ring"] > 0 for row in rows.values())
    assert shown.stderr.count("through the") == 11
    assert mount.status()["ring_calls"] and not os.listdir(server.directory)


def test_table_has_no_ring_on_another_file_system(lab, mount):
    assert re.search(r"^1 MiB reads.* \S+B/s +\S+ \S+B/s +[\d.]+x$",
                     plaitfs("bench", mount, *QUICK).stdout, re.M)
    shown = plaitfs("bench", lab.directory(), *QUICK)
    assert "without a ring" in shown.stderr and re.search(r"B/s +- +-$", shown.stdout, re.M)


@pytest.mark.parametrize("number, step", [(signal.SIGINT, "writes.*ring"),
                                          (signal.SIGTERM, "reads.*mount"),
                                          (signal.SIGHUP, "files, created")])
def test_interrupted_run_removes_what_it_made(lab, server, mount, number, step):
    (server.directory / "ours").touch()
    job = lab.spawn(["env", "--default-signal", "plaitfs", "bench", mount, "--size=64M",
                     "--time=300ms"])
    job.wait_for_log(step)
    job.signal(number)
    assert job.wait() == -number
    assert os.listdir(server.directory) == ["ours"]


def test_failure_is_named_and_leaves_nothing(lab):
    server = lab.server(directory=lab.tmpfs(size="2m"))
    mount = lab.mount(server)
    assert "give a smaller --size" in plaitfs("bench", mount, check=False).stderr
    run(["mount", "-o", "remount,nr_inodes=3", server.directory])  # However slowly it runs.
    shown = plaitfs("bench", mount, "--size=1M", "--time=300ms", check=False)
    assert shown.returncode == 1 and "No space left" in shown.stderr and not shown.stdout
    assert not os.listdir(server.directory)
    assert "Permission denied" in plaitfs("bench", mount, "--size=1M", user=USER,
                                          check=False).stderr
    for mistake in ("--size=1", "--time=soon"):
        assert plaitfs("bench", mount, mistake, check=False).returncode == 2
