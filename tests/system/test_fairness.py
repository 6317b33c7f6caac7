"""One export's trouble leaves the server to the others."""

import json
import os

import pytest

from harness import opened, plaitfs, run, wait_until
from harness.faults import frozen
from sharing import Background

MOUNTS, CALLS_EACH = 6, 100


def server_figures():
    found = json.loads(plaitfs("metrics", "--json").stdout)
    return [found[f"plaitfsd_{name}"]["samples"][0]["value"]
            for name in ("worker_threads", "buffer_waits_total")]


@pytest.mark.parametrize("direct_io", ["no", "yes"])
def test_hung_disk_leaves_workers_and_buffers_for_other_exports(lab, direct_io):
    def is_saturated():
        threads, buffer_waits = server_figures()
        return threads >= 250 and buffer_waits >= MOUNTS
    hung, well = lab.disk(size="256m"), lab.directory()
    server = lab.server(config="[server]\n{listen}state_dir = {state_dir}\nthreads = 1\n" + "".join(
        f"[export {name}]\ndirectory = {path}\nkey_file = {{key_file}}\nroot_squash = no\n"
        f"direct_io = {direct_io}\n" for name, path in
        [("hung0", hung), ("hung1", hung), ("hung2", hung), ("well", well)]))
    for number in range(MOUNTS * CALLS_EACH):
        with opened(hung / str(number)) as fd:
            os.ftruncate(fd, 16 << 20)
    stuck = [lab.mount(server, source=f"store:/hung{number % 3}") for number in range(MOUNTS)]
    other = lab.mount(server, source="store:/well")
    with frozen(hung):
        floods = [lab.spawn(["fio", "--name=flood", f"--filename={mount}/{number}", "--rw=write",
                             "--bs=1M", "--size=16M", "--direct=1", "--ioengine=libaio",
                             "--iodepth=16", "--fallocate=none"])
                  for number, mount in enumerate(stuck)]
        wait_until(lambda: all(mount.ops()["write"] > 8 for mount in stuck), "the floods")
        calls = [Background(os.utime, stuck[number % MOUNTS] / str(number))
                 for number in range(MOUNTS, MOUNTS * CALLS_EACH)]
        wait_until(is_saturated, "the disk to hold all that it may")
        run("mkdir dir; dd if=/dev/zero of=dir/file bs=1M count=20 oflag=direct conv=fsync; "
            "ls -lR; cat dir/file >/dev/null", cwd=other.path, timeout=20)
    assert [flood.wait(60) for flood in floods] == [0] * MOUNTS
    for call in calls:
        call.result()
