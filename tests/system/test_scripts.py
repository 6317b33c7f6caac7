"""The scripts that a newcomer and CI run."""

import pytest

from harness import BIN, IN_GUEST, SOURCE, kernel, run


def demo(lab, *arguments):
    scratch = lab.directory()
    result = run([SOURCE / "scripts/demo", *(["--rdma"] if IN_GUEST else []), *arguments],
                 check=False, env={"PLAITFS_BIN": str(BIN), "TMPDIR": str(scratch)})
    assert not kernel.mounts_under(scratch) and not list(scratch.iterdir())
    return result


@pytest.mark.also_in_guest
def test_demo_tour_ends_with_the_status_of_two_paths(lab):
    result = demo(lab)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines().count("equal") == 2
    assert result.stdout.split("$ plaitfs status")[1].count("://") >= 2


def test_demo_runs_a_command_in_the_mount_and_returns_its_status(lab):
    result = demo(lab, "--", "sh", "-c", "findmnt --noheadings --output FSTYPE --target .; exit 7")
    assert (result.returncode, result.stdout) == (7, "fuse.plaitfs\n"), result.stderr


@pytest.mark.parametrize("file, include, allowed", [
    ("client/a.c", '"net/session/session.h"', True),
    ("net/rdma/rdma.c", "<infiniband/verbs.h>", True),
    ("fuse/a.c", "<fuse_lowlevel.h>", True),
    ("util/a.c", '"net/session/session.h"', False),
    ("net/a.h", '"proto/ops.h"', False),
    ("proto/a.c", '"net/session/session.h"', False),
    ("client/a.c", '"server/export.h"', False),
    ("server/a.c", '"util/../client/client.h"', False),
    ("net/tcp/tcp.c", "<rdma/rdma_cma.h>", False),
    ("client/a.c", "<fuse3/fuse.h>", False),
])
def test_includes_run_only_down_the_layers(tmp_path, file, include, allowed):
    path = tmp_path / "src" / file
    path.parent.mkdir(parents=True)
    path.write_text(f"#include {include}\n")
    result = run([SOURCE / "scripts/layers", tmp_path], check=False)
    assert (result.returncode == 0) == allowed
    assert result.stdout.startswith(f"src/{file}:1:") != allowed
