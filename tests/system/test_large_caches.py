"""Changes show on a mount that has very many names cached. Run with --slow -s for the delays."""

import os
import statistics
import time

import pytest

from harness import wait_until
from harness.program import Program
from sharing import Background, paused

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300),
              pytest.mark.no_bystanders("they would disturb the delays")]

DIRECTORIES, FILES = 400, 1000
PROBES = 10


def names(top):
    return (f"{top}/{directory}/{file}"
            for directory in range(DIRECTORIES) for file in range(FILES))


def delay_of(change, has_shown):
    change()
    start = time.monotonic()
    while not has_shown():
        assert time.monotonic() < start + 30, "the change did not show"
        time.sleep(0.001)
    return time.monotonic() - start


def probe_names(batch):
    """Spread over the order in which they were cached."""
    return [f"{(number + 1) * DIRECTORIES // PROBES - 1}/{batch}" for number in range(PROBES)]


def report(what, delays, mount):
    print(f"\n{what}: median {statistics.median(delays) * 1000:.0f} ms, "
          f"most {max(delays) * 1000:.0f} ms, {mount.status()['notice_overflows']} overflows")


def change_and_time(stored, mount, batch):
    """One change at a time."""
    return [delay_of(lambda: os.chmod(stored / name, 0o600),
                     lambda: os.stat(mount / name).st_mode & 0o777 == 0o600)
            for name in probe_names(batch)]


def time_all(mount, batch):
    """For changes that are already made."""
    start, delays = time.monotonic(), {}

    def have_shown():
        for name in probe_names(batch):
            if name not in delays and os.stat(mount / name).st_mode & 0o777 == 0o600:
                delays[name] = time.monotonic() - start
        return len(delays) == PROBES
    delay_of(lambda: None, have_shown)
    return list(delays.values())


@pytest.fixture
def cached(lab):
    top = lab.tmpfs(size="1g")
    for directory in range(DIRECTORIES):
        (top / str(directory)).mkdir()
    for name in names(top):
        os.mknod(name, 0o644)
    mount = lab.mount(lab.server(directory=top))
    for directory in range(DIRECTORIES):
        os.listdir(mount / str(directory))
    for name in names(mount):
        os.stat(name)
    return mount


@pytest.mark.parametrize("burster", ["local", "mount"])
def test_changes_show_before_during_and_after_a_burst(lab, cached, burster):
    stored = cached.server.directory
    top = stored if burster == "local" else lab.mount(cached.server).path

    def burst(pause):
        pause()
        for number, name in enumerate(names(top)):
            if number % FILES >= PROBES:
                os.utime(name)

    report("quiet", change_and_time(stored, cached, 0), cached)
    with Program(burst) as program:
        program.wait()
        program.go_on()
        wait_until(lambda: cached.status()["notices"] > 20_000, "the burst", 30)
        report(f"during a {burster} burst", change_and_time(stored, cached, 1), cached)
    report("after it", change_and_time(stored, cached, 2), cached)


@pytest.mark.parametrize("fault", ["overflow", "restart"])
def test_changes_show_when_notices_were_lost(cached, fault):
    stored = cached.server.directory
    with paused(cached):
        if fault == "restart":
            cached.server.stop()
        for name in probe_names(0):
            os.chmod(stored / name, 0o600)
        if fault == "restart":
            cached.server.start()
        else:
            for number in range(20_000):
                os.mknod(stored / f"0/new{number}")
    os.statvfs(cached)
    missed = Background(time_all, cached, 0)
    later = change_and_time(stored, cached, 1)
    report(f"made during the {fault}", missed.result(40), cached)
    report(f"made just after the {fault}", later, cached)
    assert fault == "restart" or cached.status()["notice_overflows"]
