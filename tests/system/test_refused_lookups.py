"""A lookup that fails makes the kernel drop the name for everyone, with all that is below it."""

import errno
import os
from pathlib import Path

import pytest

from harness import USER, kernel, wait_until
from sharing import as_user, give_to_user


@pytest.mark.also_in_guest
@pytest.mark.parametrize("options", [{}, {"cache": "none"}, {"contained": True}],
                         ids=["expired", "uncached", "contained"])
def test_refusing_one_user_leaves_working_directories_and_submounts_alone(lab, options):
    """The client's kernel lets root pass, and the server, which squashes root, does not."""
    server = lab.server(root_squash=True)
    stored = server.directory / "home"
    (stored / "work/point").mkdir(parents=True)
    give_to_user(stored)
    mount = lab.mount(server, **options)
    work = mount / "home/work"
    (lab.tmpfs(work / "point") / "inner").touch()
    shell = lab.spawn(["sleep", "1000"], user=USER, cwd=work)

    def is_refused():
        try:
            work.stat()
        except OSError as error:
            assert error.errno == errno.EACCES
            return True

    stored.chmod(0o700)
    server.restart()  # Every name expires.
    wait_until(is_refused, "root to be refused", 20)
    assert is_refused()
    assert Path(f"/proc/{shell.pid}/cwd").readlink() == work
    assert kernel.mounts_under(work)
    assert as_user(os.listdir, work / "point") == ["inner"]
