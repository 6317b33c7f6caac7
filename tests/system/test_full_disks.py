"""Near a full disk or quota, a write reports its own error, and works again once there is room."""

import ctypes
import errno
import json
import os
import struct

import pytest

from harness import (IN_GUEST, OTHER_USER, USER, acting_as, assert_same, fails_with, kernel, noise,
                     opened, plaitfs, run)
from sharing import give_to_user

pytestmark = pytest.mark.also_in_guest

MIB = 1 << 20


@pytest.fixture
def small(lab):
    """A mount of an empty disk of 4 MiB."""
    top = lab.tmpfs(size="4m")
    give_to_user(top)
    return lab.mount(lab.server(directory=top))


def test_echo_to_a_full_disk_fails(small):
    (small.server.directory / "filler").write_bytes(bytes(4 * MIB))
    for _ in ("a new file", "one that exists"):
        echo = run(f"echo result >{small}/file", user=USER, check=False)
        assert echo.returncode and "No space left" in echo.stderr


def test_write_that_found_no_room_succeeds_once_there_is_some(small):
    (small.server.directory / "filler").write_bytes(bytes(3 * MIB))
    give_to_user(small.server.directory / "filler")
    data, done = noise(2 * MIB), 0
    with acting_as(USER), opened(small / "file", os.O_WRONLY | os.O_CREAT) as fd:
        with fails_with(errno.ENOSPC):
            while done < len(data):
                done += os.write(fd, data[done:done + 50_000])
        os.truncate(small / "filler", 0)  # Removed, it keeps its room while anyone has it open.
        assert os.write(fd, data[done:]) == len(data) - done
        os.fsync(fd)
    assert_same((small.server.directory / "file").read_bytes(), data)


@pytest.mark.no_bystanders("a replaced file keeps its room for as long as they have it open")
@pytest.mark.parametrize("removal", ["echo x >$top/t; mv $top/t $top/f", "rm $top/f"],
                         ids=["replaced", "removed"])
def test_room_of_a_file_that_is_gone_is_free_at_once(small, removal):
    turns = 3 if IN_GUEST else 20
    run(f"for _ in $(seq {turns}); do head -c 3M /dev/zero >$top/f; {removal}; done",
        user=USER, env={"top": str(small)})


@pytest.fixture
def with_quotas(lab):
    """A mount of a disk that has plenty of room."""
    top, image = lab.directory(), lab.path / "image"
    run(f"modprobe quota_v2; mkfs.ext4 -q -O quota,^has_journal {image} 256m; "
        f"mount -o loop,usrquota {image} {top}; chmod 777 {top}")
    return lab.mount(lab.server(directory=top))


def limit_user(mount, kib):
    set_user_quota, block_limits = ctypes.c_uint(0x800008 << 8), 1
    kernel.call("quotactl", set_user_quota, kernel.mounts_under(mount.server.directory)[0].source,
                USER.uid, struct.pack("8QI4x", kib, 0, 0, 0, 0, 0, 0, 0, block_limits))


@pytest.mark.guest_only  # Its kernel is known to have quotas.
def test_echo_over_quota_fails(with_quotas):
    limit_user(with_quotas, 64)
    with acting_as(USER):
        (with_quotas / "filler").write_bytes(bytes(64 << 10))
    echo = run(f"echo result >{with_quotas}/file", user=USER, check=False)
    assert echo.returncode and "write error: Disk quota exceeded" in echo.stderr


@pytest.mark.guest_only
def test_quota_that_is_set_after_the_open_is_reported_by_close(with_quotas):
    with acting_as(USER):
        fd = os.open(with_quotas / "file", os.O_WRONLY | os.O_CREAT)
    limit_user(with_quotas, 64)
    with acting_as(USER):
        assert os.write(fd, noise(100_000)) == 100_000
        with fails_with(errno.EDQUOT):
            os.close(fd)
    assert (with_quotas.server.directory / "file").stat().st_size <= 64 << 10


@pytest.mark.guest_only
def test_quota_command_shows_each_user_their_own(with_quotas):
    def quotas(user):
        return json.loads(plaitfs("quota", "--json", with_quotas, user=user).stdout)["quotas"]
    limit_user(with_quotas, 64)
    with acting_as(USER):
        (with_quotas / "filler").write_bytes(bytes(64 << 10))
    own, = quotas(USER)
    assert (own["type"], own["id"], own["files"]["used"]) == ("user", USER.uid, 1)
    assert own["bytes"]["used"] == own["bytes"]["hard_limit"] == 64 << 10
    assert "can store no more bytes" in plaitfs("quota", user=USER).stdout
    assert [(quota["id"], quota["bytes"]["used"]) for quota in quotas(OTHER_USER)] == \
        [(OTHER_USER.uid, 0)]
