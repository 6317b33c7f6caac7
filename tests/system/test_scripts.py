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


def layers(top, includes):
    """Check a tree whose files each have one #include."""
    for file, include in includes.items():
        path = top / "src" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#include {include}\n")
    return run([SOURCE / "scripts/layers", top], check=False)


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
    ("net/rdma_ports.c", "<infiniband/verbs.h>", False),
    ("client/a.c", "<fuse3/fuse.h>", False),
])
def test_includes_run_only_down_the_layers(tmp_path, file, include, allowed):
    result = layers(tmp_path, {file: include})
    assert (result.returncode == 0) == allowed
    assert result.stdout.startswith(f"src/{file}:1:") != allowed


@pytest.mark.parametrize("file, header, fault", [
    ("net/session/a.c", "net/wire/b.h", None),
    ("net/wire/a.c", "net/session/b.h", "wire may include only the rooms before it"),
    ("net/wire/a.c", "net/b.h", None),
    ("net/a.c", "net/tcp/b.h", None),
    ("net/wire/a.c", "util/loop/b.h", None),
    ("net/wire/a.c", "net/wire/internal.h", None),
    ("net/session/a.c", "net/wire/internal.h", "private to net/wire"),
    ("net/wire.c", "net/wire/internal.h", "private to net/wire"),
    ("client/a.c", "net/wire/internal.h", "private to net/wire"),
])
def test_rooms_have_an_order_and_private_headers(tmp_path, file, header, fault):
    result = layers(tmp_path, {file: f'"{header}"'})
    assert result.returncode == bool(fault)
    if fault:
        assert result.stdout.startswith(f"src/{file}:1:") and fault in result.stdout


@pytest.mark.parametrize("room", ["net/attic", "proto/wire", "net/wire/inner", "attic"])
def test_undeclared_room_is_a_fault(tmp_path, room):
    result = layers(tmp_path, {f"{room}/a.c": "<stdio.h>"})
    assert result.returncode == 1 and result.stdout.startswith(f"src/{room}: ")


@pytest.mark.parametrize("includes, circle", [
    ({"util/a.c": "util/a.h"}, []),
    ({"util/a.c": "util/b.h", "util/b.h": "util/c.h", "util/c.c": "util/a.h"},
     ["util/a", "util/b", "util/c"]),
    ({"net/a.c": "net/wire/b.h", "net/wire/c.c": "net/a.h"}, ["net/a", "net/wire/"]),
    ({"net/wire.c": "net/tcp/a.h", "net/tcp/a.c": "net/wire/b.h"}, []),
    ({"net/wire/a.c": "net/wire/b.h", "net/wire/b.c": "net/wire/a.h"}, []),
])
def test_circles_of_includes_are_named(tmp_path, includes, circle):
    result = layers(tmp_path, {file: f'"{header}"' for file, header in includes.items()})
    assert result.returncode == bool(circle)
    assert sorted(result.stdout.partition("a circle of includes:")[2].split()) == circle
