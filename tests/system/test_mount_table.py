"""How the plaitfs command finds its mounts in the kernel's table."""

import json
import os

import pytest

from harness import kernel, plaitfs, run


def status(*arguments):
    return json.loads(plaitfs("status", "--json", *arguments, timeout=20).stdout)


def mount_at(lab, server, point):
    """Mount in the background."""
    mount = lab.mount(server, start=False)
    run([point if word == mount.path else word for word in mount.command()])


@pytest.mark.parametrize("name", [
    "two words", "new\nline", "a\ttab", "back\\slash", "not\\040a space", "x - fuse.plaitfs y",
    "gone (deleted)", "user_id=7", "#",
], ids=repr)
def test_mount_point_may_have_any_name(lab, server, name):
    point = lab.directory() / name
    point.mkdir()
    mount_at(lab, server, point)
    shown = str(point).replace("\n", "\\x0a").replace("\t", "\\x09")
    assert status(point)["directory"] == shown
    plaitfs("umount", point)
    assert not kernel.mounts_under(point)


def test_source_may_have_spaces_and_backslashes(lab, server):
    (server.directory / "a b\\c=d").mkdir()
    mount = lab.mount(server, source=f"{server.source}/a b\\c=d")
    assert status(mount)["source"] == mount.source


def test_other_type_is_not_taken_for_ours_by_its_source(lab):
    point = lab.directory()
    kernel.mount("x - fuse.plaitfs y", point, "tmpfs")
    assert "not a plaitfs mount" in plaitfs("status", point, check=False).stderr


def test_the_top_one_of_stacked_mounts_is_meant(lab, server, mount):
    (server.directory / "inner").mkdir()
    upper = lab.mount(server, source=f"{server.source}/inner")
    run(["mount", "--bind", upper, mount])
    assert status(mount)["source"] == upper.source
    plaitfs("umount", mount)
    assert status(mount)["source"] == mount.source


def test_stopped_mount_does_not_hold_up_commands_on_another(lab, server):
    stopped, other = lab.mount(server, cache="none"), lab.mount(server)
    link = lab.directory() / "link"
    os.symlink(other, link)
    stopped.pause()
    assert status(link)["directory"] == str(other)
    inside = plaitfs("umount", stopped / "a/b", check=False, timeout=20)
    assert "not a plaitfs mount" in inside.stderr
