"""Who may have a ring, and what it lets them reach."""

import errno
import fcntl
import itertools
import os
import struct

import pytest

from harness import OTHER_USER, USER, User, acting_as, fails_with, kernel, opened, run, wait_until
from harness.program import Program
from harness.ring import Ring

MIB = 1 << 20
IOCTL_SETUP = 0xc028d770
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
MEMBER = User(USER.uid, USER.gid, [5000])
ACLS = ["", "u:4001:-", "u:4001:rx", "u:4001:rx,m::w", "g:5000:rx", "g:5000:-,g:4001:rx",
        "g:5000:-", "u:4002:rx", "u:4001:-,m::-"]


def become(user):
    os.setgroups(user.groups)
    os.setgid(user.gid)
    os.setuid(user.uid)


def outcome(function, *args):
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


@pytest.mark.parametrize("options", [{}, {"root_squash": True}, {"user": OTHER_USER}],
                         ids=["root server", "squashing", "server that acts as itself"])
def test_read_file_agrees_with_open(lab, options):
    server = lab.server(**options)
    mount, names = lab.mount(server), []
    cases = itertools.product([(0, 0), USER[:2], OTHER_USER[:2], (OTHER_USER.uid, 5000)],
                              [0o000, 0o500, 0o550, 0o505, 0o555, 0o055], ACLS)
    for number, (owner, mode, acl) in enumerate(cases):
        file, directory = server.directory / f"f{number}", server.directory / f"d{number}"
        directory.mkdir()
        for path in (file, directory / "file"):
            path.write_text("text")
            names.append(str(path.relative_to(server.directory)))
        for path in (file, directory):
            os.chown(path, *owner)
            path.chmod(mode)
    for number, acl in list(enumerate(ACLS))[1:]:
        run(["setfacl", "-m", acl, *(f"{kind}{n}" for kind in "fd"
                                     for n in range(number, len(names) // 2, len(ACLS)))],
            cwd=server.directory)
    for user in (USER, MEMBER, OTHER_USER, User(0, 0)):
        mount.remount()  # The names that the last user found would take a squashed root further.
        with acting_as(user), Ring(mount) as ring:
            top = ring.attach(mount)
            found = {name: outcome(ring.contents, top, name) for name in names}
            assert found == {name: outcome((mount / name).read_bytes) for name in names}, user
            assert b"text" in found.values() and ("EACCES" in found.values() or not user.uid)


def test_root_without_its_capabilities_is_checked_like_anyone(server, mount):
    def confined(pause):
        kernel.call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
        with Ring(mount) as ring:
            return outcome(ring.contents, ring.attach(mount), "secret")

    (server.directory / "secret").write_text("text")
    os.chown(server.directory / "secret", *USER[:2])
    (server.directory / "secret").chmod(0o600)
    with Program(confined) as program:
        assert program.wait() == "EACCES"


def test_caller_with_more_groups_than_can_be_sent_is_refused(server, mount):
    (server.directory / "file").write_text("text")
    os.chown(server.directory / "file", 0, 9999)
    (server.directory / "file").chmod(0o604)
    with acting_as(User(*USER[:2], range(9000, 10_000))), Ring(mount) as ring:
        assert outcome(ring.contents, ring.attach(mount), "file") == "ENOTSUP"


def test_read_file_does_not_look_under_a_mount(lab, server, mount):
    def masked(pause):
        kernel.call("unshare", CLONE_NEWNS)
        lab.tmpfs(mount / "private")
        with Ring(mount) as ring:
            return outcome(ring.contents, ring.attach(mount), "private/file")

    (server.directory / "private").mkdir()
    (server.directory / "private/file").write_text("text")
    with Program(masked) as program:
        assert program.wait() == "EXDEV"


@pytest.mark.also_in_guest
def test_container_that_has_only_the_mount_can_use_a_ring(lab, server, mount):
    def contained(pause):
        kernel.call("unshare", CLONE_NEWNS | CLONE_NEWNET | kernel.CLONE_NEWPID)
        kernel.mount(mount.path, root / "data", None, flags=kernel.MS_BIND)
        if child := os.fork():
            os.waitpid(child, 0)
            os._exit(0)
        os.chroot(root)
        become(USER)
        with Ring("/data") as ring:
            ring.pwrite(ring.attach("/data/out", os.O_WRONLY | os.O_CREAT), b"x" * 9000)
            return os.getpid(), ring.contents(ring.attach("/data"), "out")

    root = lab.directory()
    (root / "data").mkdir()
    server.directory.chmod(0o777)
    with Ring(mount), Program(contained) as program:  # The library is loaded by then.
        assert program.wait() == (1, b"x" * 9000)


@pytest.mark.also_in_guest
def test_ring_works_on_a_users_own_mount_with_little_locked_memory(lab, server):
    def use(pause):
        become(USER)
        kernel.call("prctl", 4, 1)  # PR_SET_DUMPABLE, as starting a program would.
        for size in (300_000, 16 * MIB):  # Only the first may be pinned.
            with Ring(mount, size=size) as ring:
                file = ring.attach(mount / str(size), os.O_RDWR | os.O_CREAT)
                data = os.urandom(min(size, MIB))
                assert ring.pwrite(file, data) == len(data)
                ring.buffer[:len(data)] = bytes(len(data))
                assert ring.pread(file, size) == data
                ring.buffer[:len(data)] = bytes(len(data))
                assert ring.contents(ring.attach(mount), str(size), size) == data

    server.directory.chmod(0o777)
    mount = lab.mount(server, user=USER, prefix=["prlimit", f"--memlock={8 * MIB}"])
    with Ring(lab.mount(server)), Program(use) as program:
        program.wait()
    assert mount.states() == ["connected"] * 2


def test_each_user_has_a_share_of_rings_and_memory(lab, server):
    mount = lab.mount(server, ring_memory="32M")
    with acting_as(USER), Ring(mount, size=20 * MIB), fails_with(errno.ENOMEM):
        Ring(mount, size=20 * MIB)
    with acting_as(OTHER_USER):
        rings = [Ring(mount, 1, 1) for _ in range(256)]
        with fails_with(errno.EMFILE):
            Ring(mount, 1, 1)
    with Ring(mount, size=20 * MIB):
        for ring in rings:
            ring.__exit__()
    wait_until(lambda: not mount.status()["ring_memory_bytes"], "the shares to be free")


def test_mount_can_refuse_rings_or_be_unable_to_see_the_program(lab, server):
    with fails_with(errno.EOPNOTSUPP):
        Ring(lab.mount(server, ring_memory=0))
    with fails_with(errno.ESRCH):
        Ring(lab.mount(server, contained=True))


def test_only_the_callers_own_sealed_memfd_and_pipes_are_taken(mount):
    def memfd(seals=fcntl.F_SEAL_SHRINK, size=65536 + 4096):
        fd = os.memfd_create("ring", os.MFD_ALLOW_SEALING)
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
        return fd

    def set_up(memory, bell, signal):
        fcntl.ioctl(top, IOCTL_SETUP, struct.pack("QQQIiii", 0, 4096, os.fstat(memory).st_ino, 1,
                                                  memory, bell, signal))

    def attempts(pause):
        foreign, (bell, signal) = memfd(), os.pipe()
        os.fchown(foreign, *USER[:2])
        with opened(mount / "file") as file:
            os.ftruncate(file, 65536 + 4096)
            for memory in (memfd(seals=0), memfd(size=4096), foreign, file, bell):
                with fails_with(errno.EBADF):
                    set_up(memory, bell, signal)
            for pipes in [(file, signal), (bell, file), (999, signal), (bell, -1)]:
                with fails_with(errno.EBADF):
                    set_up(memfd(), *pipes)
        set_up(memfd(), bell, signal)

    with opened(mount, os.O_RDONLY) as top, Program(attempts) as program:
        program.wait()
