"""What mounts and servers remember of extended attributes follows every change."""

import errno
import os
import time

import pytest

import sharing
from harness import USER, fails_with, run, wait_until
from sharing import as_user, before_the_notice

pair, pair_lab = sharing.pair, sharing.pair_lab
# Far shorter than a grant, so that only a notice explains what is seen.
NOTICED_S = 5


def look(path):
    def both():
        try:
            return os.listxattr(path), os.getxattr(path, "user.key")
        except OSError as error:
            assert error.errno == errno.ENODATA
            return os.listxattr(path), None
    return as_user(both)


@pytest.mark.parametrize("changer", ["a", "stored", "b"])
def test_attribute_is_added_changed_and_removed(pair, changer):
    (pair.stored / "file").touch()
    for value in (None, b"one", b"two", bytes(1000), b"", None):
        if value is not None:
            os.setxattr(getattr(pair, changer) / "file", "user.key", value)
        elif os.listxattr(pair.stored / "file"):
            os.removexattr(getattr(pair, changer) / "file", "user.key")
        wanted = look(pair.stored / "file")
        if changer != "b":
            wait_until(lambda: look(pair.b / "file") == wanted, repr(value), NOTICED_S)
        assert look(pair.b / "file") == look(pair.b / "file") == wanted


def test_trusted_attribute_stays_hidden_from_a_user_after_root_has_listed_it(pair):
    (pair.stored / "file").touch()
    os.setxattr(pair.b / "file", "user.key", b"value")
    os.setxattr(pair.stored / "file", "trusted.key", b"value")
    os.listxattr(pair.b / "file")
    assert as_user(os.listxattr, pair.b / "file") == ["user.key"]


def test_acl_on_the_root_of_the_mount_takes_effect(server, mount):
    def may_list():
        return run(["ls", mount], user=USER, check=False).returncode == 0
    for rights, wanted in [("---", False), ("r-x", True), ("---", False)]:
        run(["setfacl", "-m", f"u:{USER.uid}:{rights}", server.directory])
        wait_until(lambda: may_list() == wanted, rights, NOTICED_S)
        assert may_list() == wanted


@pytest.mark.parametrize("denial", [f"setfacl -m u:{USER.uid}:--- file", "chmod 640 file",
                                    f"chgrp {USER.gid} file; chmod 604 file"])
def test_server_refuses_an_open_that_the_mount_would_still_allow(pair, denial):
    (pair.stored / "file").write_text("text")
    time.sleep(0.15)  # Until the server may remember that it has no ACL.
    for _ in range(3):
        assert as_user((pair.b / "file").read_text) == "text"

    def read():
        with fails_with(errno.EACCES):
            as_user((pair.b / "file").read_text)
    before_the_notice(pair.mount_b, lambda: run(denial, cwd=pair.stored), read)
