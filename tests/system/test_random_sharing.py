"""Two mounts change the same few files and names at random. None hangs, and all agree at the end.

The long run: pytest tests/system/test_random_sharing.py --slow -k ten_minutes --lanes 4
"""

import contextlib
import errno
import mmap
import os
import random
import shutil
import stat
import time
from collections import Counter

import pytest

from harness import opened, read_each, wait_until
from sharing import LOCK_KINDS, holding, on_each

NAMES = ["f", "g", "h", "d", "e", "d/f", "d/g", "e/f", "d/e", "d/e/f"]
# What a call may meet when another has just changed its names. ESTALE is a second lost race.
EXPECTED = {errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY, errno.EINVAL,
            errno.ELOOP, errno.EPERM, errno.ESTALE}


def write(chance, path, other):
    with opened(path, os.O_RDWR | os.O_CREAT | chance.choice([0, os.O_TRUNC, os.O_APPEND])) as fd:
        for _ in range(chance.randint(1, 4)):
            os.pwrite(fd, chance.randbytes(chance.choice([9, 5000, 70_000])),
                      chance.randrange(50_000))


def write_under_lock(chance, path, other):
    with opened(path) as fd, holding(fd, chance.choice(LOCK_KINDS)):
        os.pwrite(fd, os.pread(fd, 6000, 0)[::-1], 100)


def write_mapped(chance, path, other):
    """The kernel touches the mapping, so that a file cut short is an error and not SIGBUS."""
    with opened(path) as fd, opened("/dev/urandom", os.O_RDONLY) as source:
        with contextlib.suppress(ValueError), mmap.mmap(fd, 0) as mapped:
            try:
                os.readv(source, [mapped])
            except OSError as error:
                assert error.errno == errno.EFAULT


STEPS = {
    "write": write,
    "write_under_lock": write_under_lock,
    "write_mapped": write_mapped,
    "read": lambda chance, path, other: path.read_bytes(),
    "stat": lambda chance, path, other: path.lstat(),
    "list": lambda chance, path, other: os.listdir(path.parent),
    "truncate": lambda chance, path, other: os.truncate(path, chance.randrange(30_000)),
    "chmod": lambda chance, path, other: path.chmod(0o700 | chance.randrange(0o100)),
    "rename": lambda chance, path, other: path.rename(other),
    "link": lambda chance, path, other: os.link(path, other, follow_symlinks=False),
    "symlink": lambda chance, path, other: path.symlink_to(other.name),
    "unlink": lambda chance, path, other: path.unlink(),
    "mkdir": lambda chance, path, other: path.mkdir(),
    "rmdir": lambda chance, path, other: path.rmdir(),
}


def describe(path):
    try:
        found = path.lstat()
        if stat.S_ISDIR(found.st_mode):
            detail = sorted(os.listdir(path))
        else:
            detail = os.readlink(path) if stat.S_ISLNK(found.st_mode) else found.st_size
        return found.st_mode, found.st_nlink, found.st_mtime_ns, detail
    except OSError as error:
        return error.errno


def differences(mount):
    """Opens no file, since that would put right what the cache has wrong."""
    views = {name: (describe(mount / name), describe(mount.server.directory / name))
             for name in [".", *NAMES]}
    return {name: view for name, view in views.items() if view[0] != view[1]}


def assert_agrees(mount):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not differences(mount), timeout=5)
    assert not differences(mount)
    for name in NAMES:
        if (mount.server.directory / name).is_file():
            assert (mount / name).read_bytes() == (mount.server.directory / name).read_bytes(), name


def describe_hang(mounts):
    """Starts no program, since one would close copies of the stuck descriptors."""
    def describe(task):
        return f"{task} {(task / 'comm').read_text()}{(task / 'stack').read_text()}"
    return "".join(text for pid in (os.getpid(), *(mount.pid for mount in mounts))
                   for text in read_each(f"/proc/{pid}/task", describe).values())


def churn(lab, seconds):
    server = lab.server(directory=lab.tmpfs(size="256m"))
    mounts = [lab.mount(server), lab.mount(server)]
    seed, done, end = random.randrange(1 << 32), Counter(), time.monotonic() + seconds
    print("seed", seed)
    chances = [random.Random(seed + number) for number in range(6)]

    def work(number, mount):
        chance = chances[number]
        for _ in range(100):
            step = chance.choice(list(STEPS))
            try:
                STEPS[step](chance, mount / chance.choice(NAMES), mount / chance.choice(NAMES))
                done[step] += 1
            except OSError as error:
                assert error.errno in EXPECTED, f"{step}: {error!r}"
                done[errno.errorcode[error.errno]] += 1

    while time.monotonic() < end or not set(STEPS) <= set(done):
        try:
            on_each(mounts * 3, work, 20)
        except TimeoutError:
            pytest.fail(f"a call hangs:\n{describe_hang(mounts)}")
        for mount in mounts:
            assert_agrees(mount)
        done["comparisons"] += 1
        if done["comparisons"] % 5 == 0:  # Full directories would end the renames.
            for name in os.listdir(server.directory):
                path = server.directory / name
                shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
    print(dict(done))


def test_random_changes_end_in_agreement(lab, lanes):
    churn(lab, 2)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_ten_minutes_of_random_changes_end_in_agreement(lab, lanes):
    churn(lab, 600)
