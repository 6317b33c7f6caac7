"""A server under overload, and with little to work with."""

import contextlib
import errno
import os
import random
import re
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gauges import server_gauges
from harness import (BUILD, USER, Rail, assert_same, fails_with, noise, opened, plaitfs,
                     read_each, run, wait_until)

FEW_DESCRIPTORS = ["prlimit", "--nofile=1024"]
HANDSHAKES_MAX = 1024 // 8
MEMORY_CAP = 256 << 20


def is_sanitized():
    return re.search(rb"__[at]san_init", (BUILD / "plaitfsd").read_bytes())


def capped_server(lab, prefix=(), **options):
    """The cap counts the whole of each thread's stack, used or not, so the stacks are small."""
    cap = [] if is_sanitized() else ["prlimit", f"--data={MEMORY_CAP}", f"--stack={512 << 10}"]
    return lab.server(prefix=[*cap, *prefix], **options)


def assert_memory_is_bounded(server):
    """Shared mappings too, which the cap leaves out."""
    assert is_sanitized() or int(server.proc_status("VmHWM").split()[0]) * 1024 < MEMORY_CAP


def preamble(number):
    return b"plaitfs\1" + (b"plit" + noise(16, number)).ljust(32, b"\0")


def assert_works(mount, size=3 << 20):
    (mount / "proof").write_bytes(noise(size))
    assert_same((mount.server.directory / "proof").read_bytes(), noise(size))
    (mount.server.directory / "reply").write_bytes(noise(size, 1))
    assert_same((mount / "reply").read_bytes(), noise(size, 1))


def capabilities(status, kind):
    return int(status.split(f"\n{kind}:")[1].split()[0], 16)


@pytest.mark.parametrize("root_squash", [True, False])
def test_server_keeps_only_the_capabilities_it_needs(lab, root_squash):
    server = lab.server(root_squash=root_squash)
    server.directory.chmod(0o777)
    assert_works(lab.mount(server))
    net_admin, net_raw, sys_module, sys_rawio, sys_admin, sys_resource = 12, 13, 16, 17, 21, 24
    threads = read_each(f"/proc/{server.pid}/task", lambda task: (task / "status").read_text())
    assert server.pid in threads and len(threads) > 1
    for status in threads.values():
        for number in (net_admin, net_raw, sys_module, sys_rawio, sys_resource):
            assert not capabilities(status, "CapPrm") >> number & 1
        assert not capabilities(status, "CapEff") >> sys_admin & 1
        assert not (root_squash and capabilities(status, "CapPrm") >> sys_admin & 1)
        assert "NoNewPrivs:\t1" in status


def test_root_that_cannot_change_users_does_not_pretend_to_squash(lab):
    server = lab.server(start=False, root_squash=True,
                        prefix=["setpriv", "--bounding-set=-setuid,-setgid"])
    result = run(server.command(), check=False)
    assert result.returncode == 1 and "cannot squash root" in result.stderr


def test_new_client_mounts_past_a_thousand_idle_and_garbage_connections(lab):
    server = capped_server(lab, prefix=FEW_DESCRIPTORS, settings={"handshake_timeout": "3s"})
    before = server.descriptors()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        for number in range(1000):
            peer = stack.enter_context(socket.create_connection((Rail(0).address, server.port)))
            with contextlib.suppress(ConnectionError):
                peer.sendall([b"", noise(number, number), preamble(number)][number % 3])
        wait_until(lambda: server_gauges(server)["handshakes"] == HANDSHAKES_MAX,
                   "the handshakes to reach their limit")
        mount = lab.mount(server)
        assert_works(mount)
        mount.unmount()
        wait_until(lambda: server.descriptors() <= before, "the server to drop them all")
    assert_memory_is_bounded(server)
    assert len(server.log.splitlines()) < 100


def test_clients_stopped_in_the_middle_of_transfers_hold_up_nobody(lab):
    server = capped_server(lab, settings={"threads": 1})
    with opened(server.directory / "big") as fd:
        os.ftruncate(fd, 1 << 30)
    stopped = lab.mount(server)
    for job in range(8):
        lab.spawn(f"while :; do dd if=/dev/zero of={stopped}/{job} bs=1M count=4 oflag=direct; done"
                  if job % 2 else f"dd if={stopped}/big of=/dev/null bs=1M iflag=direct")
    wait_until(lambda: stopped.ops()["write"] > 8, "the transfers to start")
    stopped.pause()
    assert_works(lab.mount(server), 40 << 20)
    assert_memory_is_bounded(server)
    stopped.resume()


def test_two_hundred_killed_clients_leave_nothing_behind(lab):
    server = capped_server(lab, settings={"session_timeout": "500ms"})
    (server.directory / "dir").mkdir()
    before = server.descriptors()

    def live_briefly(number):
        mount = lab.mount(server, start=False, lanes=1)
        mount.launch([*mount.command(), "-f"])
        if number % 4:
            time.sleep(random.Random(number).uniform(0, 0.03))  # Before, in or after the handshake.
            mount.kill()
            return
        wait_until(lambda: mount.mounted, "the mount", 20)
        job = lab.spawn(["flock", mount / f"dir/{number}", "dd", "if=/dev/zero", "bs=1M",
                         f"of={mount}/dir/{number}", "count=4"])
        wait_until((server.directory / f"dir/{number}").exists, "the client to be at work")
        mount.kill()
        job.kill()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(live_briefly, range(200)))
    held = ("sessions", "connections", "handshakes", "open_files", "locks", "watches")
    wait_until(lambda: not any(map(server_gauges(server).get, held)), "the sessions to expire")
    wait_until(lambda: server.descriptors() <= before, "the descriptors to be closed")
    wait_until(lambda: not os.listdir(server.state_dir / "locks"), "the lock records to go")
    assert_memory_is_bounded(server)
    assert_works(lab.mount(server))


@pytest.mark.timeout(180)
@pytest.mark.parametrize("user, files", [(None, 20_000), (USER, 200_000),
                                         pytest.param(None, 200_000, marks=pytest.mark.slow)],
                         ids=["root", "user", "root-long"])
def test_walk_of_many_files_needs_few_descriptors(lab, user, files):
    directory = lab.tmpfs(size="1g")
    for number in range(files // 100):
        (directory / str(number)).mkdir()
        fd = os.open(directory / str(number), os.O_PATH)
        for name in range(100):
            os.mknod(str(name), 0o644, dir_fd=fd)
        os.close(fd)
    server = capped_server(lab, directory=directory, user=user, prefix=FEW_DESCRIPTORS)
    mount = lab.mount(server)
    assert run(f"find {mount} -type f -size 0 | wc -l").stdout == f"{files}\n"
    run(f"cat {mount}/*/99")
    assert_memory_is_bounded(server)


def test_client_that_opens_all_it_can_leaves_descriptors_for_others(lab):
    server = capped_server(lab, prefix=FEW_DESCRIPTORS)
    greedy = lab.mount(server)
    (greedy / "file").touch()
    with contextlib.ExitStack() as stack:
        with fails_with(errno.ENFILE):
            for _ in range(1000):
                stack.enter_context(opened(greedy / "file"))
        assert_works(lab.mount(server))
    assert "max_open_files" in server.log


def test_session_past_the_limit_is_refused_by_name(lab):
    server = lab.server(settings={"max_sessions": 1})
    mount = lab.mount(server)
    refused = plaitfs(*lab.mount(server, start=False).command()[1:], check=False)
    assert refused.returncode and "max_sessions" in refused.stderr
    assert_works(mount)


def test_large_transfers_are_split_to_fit_the_message_size(lab):
    assert_works(lab.mount(lab.server(settings={"max_message_size": "64KiB"})))


def with_locked_memory(size):
    return ["prlimit", f"--memlock={size}", "setpriv", "--bounding-set=-ipc_lock"]


@pytest.mark.also_in_guest
def test_eight_mebibytes_of_locked_memory_are_enough(lab):
    prefix = with_locked_memory(8 << 20)
    assert_works(lab.mount(lab.server(prefix=prefix), prefix=prefix), 2 << 20)


@pytest.mark.guest_only
def test_too_little_locked_memory_is_named_and_leaves_tcp(lab):
    server = lab.server(start=False, prefix=with_locked_memory(64 << 10))
    refused = run(server.command(), check=False)
    assert refused.returncode == 1 and "locked" in refused.stderr
    server.listen.append(server.url(0, "tcp"))
    server.start()
    assert "locked" in server.log
    assert_works(lab.mount(server, paths=server.listen[-1:]), 100_000)


def test_log_names_the_storage_engine(lab, request):
    server = lab.server(io_uring=False)
    assert "storage engine: thread pool" in server.log
    assert_works(lab.mount(server))
    if not request.config.option.forbid_io_uring:
        assert "storage engine: io_uring" in lab.server().log
