"""Tests that run real servers and mounts. As root:

    /usr/bin/python3 -m pytest tests/system [-k NAME] [--lanes 4]       over TCP
    scripts/guest /usr/bin/python3 -m pytest tests/system [-k NAME]     over RDMA

PLAITFS_BIN names the build directory (default: build). The run has its own processes, network,
/run, /etc and /var/lib, so nothing outlives it and no packet leaves it.

    from harness import USER, acting_as, plaitfs, run, wait_until

    @pytest.mark.also_in_guest
    def test_write_survives_a_cut(server, mount, rails):
        rails[0].cut()
        (mount / "file").write_text("text")
        assert (server.directory / "file").read_text() == "text"
        mount.wait_for_states("reconnecting", "connected")

Fixtures
    lab     makes things and cleans up: server(...), mount(server, ...), spawn(command),
            directory(), tmpfs(), disk(). harness/server.py and harness/mount.py list the options.
    server  a root server with no squashing, on both rails: stop(), kill(), start(), restart(),
            pause(), resume(), reload(), log, directory
    mount   of that server, over both rails: status(), paths(), states(), ops(), remount(), log
    rails   two of them: cut(), reset(), delay(ms), limit(mbit), remove_device(side), mend()
    lanes   a test that names it runs with 1 lane and with 4; other tests' mounts have 2
    tree    a new directory on a mount that the module's tests share, which saves seconds in the
            guest: tree.mounted, the same directory on the server as tree.stored, and tree.mount

A test runs on the host alone unless marked also_in_guest or guest_only; pytest.ini has the other
marks. Guest time is scarce: a server and a mount cost seconds there. Deadlines given to the harness
grow there by themselves. A test fails if a server or mount crashes, will not exit, or prints a
sanitizer report.

With --release DIR --old-client, every test's mounts are of the last release. scripts/check runs the
tests of data, names, locks, notices and failover so. Mark one that needs something newer
not_in_release("0.2.0").

With --bystanders, other processes stat, list and read everything in the mounts. scripts/check runs
the tests of sharing so. They rest while sharing.py pauses a daemon or counts requests. Mark a test
that cannot work beside them no_bystanders("why").

Threads, descriptors and processes come and go: list them in /proc with read_each().

Starting a program closes its copies of this process's descriptors, and closing a file in a mount
can wait for the server. So during an outage, hold files open in a spawned program, not in the test.
"""

import os
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import BUILD, IN_GUEST, IWARP, SLOWDOWN, Lab, bystanders, forbid_io_uring, sandbox
from harness.watchdog import Watchdog

TIMEOUT_S = 60
open_labs = []


def pytest_addoption(parser):
    parser.addoption("--lanes", default="1,4", help="values of the lanes fixture (default: 1,4)")
    parser.addoption("--slow", action="store_true", help="run the tests marked slow too")
    parser.addoption("--idle", action="store_true", help="run the tests that idle for minutes too")
    parser.addoption("--installs", action="store_true", help="run the tests that build and install")
    parser.addoption("--bystanders", action="store_true",
                     help="have other processes stat, list and read in the mounts all the while")
    parser.addoption("--forbid-io-uring", action="store_true", help="test the thread pool")
    parser.addoption("--encrypt", action="store_true", help="make every mount insist on it")
    parser.addoption("--strict-nic", action="store_true",
                     help="in the guest, make the devices as slow and strict as hardware")
    parser.addoption("--release", type=Path, metavar="DIR",
                     help="the build of an earlier release, in a directory named for its version")
    parser.addoption("--before-last", action="store_true",
                     help="--release is older than the last release, so its programs are refused")
    parser.addoption("--old-client", action="store_true", help="take the mounts from --release")
    parser.addoption("--libfuse", type=Path, metavar="DIR",
                     help="the directory of the libfuse that the build was linked with")


def pytest_configure(config):
    config.obstacle = config.watchdog = None
    if config.option.collectonly or config.option.help:
        return
    config.obstacle = sandbox.obstacle()
    if config.obstacle:
        if os.environ.get("CI") == "true":
            raise pytest.UsageError(f"cannot run the mount tests: {config.obstacle}")
        return
    if not (BUILD / "plaitfsd").exists():
        raise pytest.UsageError(f"no plaitfsd in {BUILD}: build it, or set PLAITFS_BIN")
    if config.option.old_client and not config.option.release:
        raise pytest.UsageError("--old-client needs --release")
    config.work = sandbox.enter()
    if config.option.release:
        sandbox.add_release(config.option.release)
    if config.option.libfuse:
        sandbox.add_libraries(config.option.libfuse)
    if config.option.strict_nic:
        os.environ.update(sandbox.strict_nic())
    config.option.basetemp = config.work / "tmp"
    config.watchdog = Watchdog(config.work)
    if config.option.bystanders:
        bystanders.start()
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test ran out of time"))
    if config.option.forbid_io_uring:
        forbid_io_uring()


def lane_counts(config):
    return [int(count) for count in config.option.lanes.split(",")]


def pytest_generate_tests(metafunc):
    if "lanes" in metafunc.fixturenames:
        metafunc.parametrize("lanes", lane_counts(metafunc.config), indirect=True, scope="module",
                             ids="lanes{}".format)


def runs_here(item):
    marks = {mark.name for mark in item.iter_markers()}
    if "slow" in marks and not item.config.option.slow:
        return False
    if "no_bystanders" in marks and item.config.option.bystanders:
        return False
    if ("not_on_iwarp" if IWARP else "iwarp_only") in marks:
        return False
    if not all(item.config.getoption(mark.args[0]) for mark in item.iter_markers("only_with")):
        return False
    if any(item.config.getoption(mark.args[0]) for mark in item.iter_markers("not_with")):
        return False
    if item.config.option.old_client and any(item.config.option.release.name in mark.args
                                             for mark in item.iter_markers("not_in_release")):
        return False
    if IN_GUEST:
        return "host_only" not in marks and bool(marks & {"guest_only", "also_in_guest"})
    return "guest_only" not in marks


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not runs_here(item)])
    items[:] = filter(runs_here, items)
    if config.obstacle:
        for item in items:
            item.add_marker(pytest.mark.skip(reason=config.obstacle))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    watchdog, mark = item.config.watchdog, item.get_closest_marker("timeout")
    if watchdog:
        watchdog.arm((mark.args[0] if mark else TIMEOUT_S) * SLOWDOWN)
    yield
    if watchdog:
        watchdog.arm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections += [(name, text[-6000:])
                            for lab in open_labs for name, text in lab.logs().items() if text]


def open_lab(config, lanes):
    lab = Lab(config.work, lanes, config.option.old_client, config.option.encrypt)
    open_labs.append(lab)
    yield lab
    open_labs.remove(lab)
    lab.close()


@pytest.fixture(scope="module")
def lanes(request):
    return request.param


@pytest.fixture
def lab(request):
    counts = lane_counts(request.config)
    if "lanes" in request.fixturenames:
        counts = [request.getfixturevalue("lanes")]
    yield from open_lab(request.config, counts[0] if len(counts) == 1 else 2)


@pytest.fixture
def server(lab):
    return lab.server()


@pytest.fixture
def mount(lab, server):
    return lab.mount(server)


@pytest.fixture
def rails(lab):
    return lab.rails


@pytest.fixture(scope="module")
def shared_lab(request, lanes):
    yield from open_lab(request.config, lanes)


@pytest.fixture
def tree(shared_lab):
    if not shared_lab.mounts or not shared_lab.mounts[-1].running:
        shared_lab.mount(shared_lab.server())
    mount = shared_lab.mounts[-1]
    stored = Path(tempfile.mkdtemp(dir=mount.server.directory))
    stored.chmod(0o755)
    yield SimpleNamespace(mount=mount, mounted=mount / stored.name, stored=stored)
    assert mount.running and mount.server.running, "\n".join(shared_lab.faults())
