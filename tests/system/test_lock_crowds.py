"""Many threads of one mount wait for one lock: each costs a few requests, and they take turns."""

import contextlib
import os
import resource
import time

import pytest

import pairs
from harness import IN_GUEST, opened, wait_until
from pairs import file_in
from sharing import Background, as_user, holding, wait_until_idle, waiting_calls

pair, disk_lab = pairs.pair, pairs.disk_lab
pytestmark = pytest.mark.no_bystanders("their requests would be taken for waiters")

WAVES = 10
CROWD = 40 if IN_GUEST else 500
ASKERS = 8  # How many of a mount's waiters for one lock keep a place at the server.
RETRY_S = 0.2  # A mount asks again for a lock at least this often.

each_holder = pytest.mark.parametrize("holder", ["b", "a"], ids=["same mount", "other mount"])


@pytest.fixture(scope="module", autouse=True)
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


class Queue:
    """Threads that wait for a lock, each with its own open file. `served` lists their labels."""

    def __init__(self, kind, stack):
        self.kind, self.stack = kind, stack
        self.served, self.waiters = [], []

    def _take_a_turn(self, fd, label):
        with holding(fd, self.kind):
            self.served.append(label)

    def join(self, mount, path, count, label):
        """Returns when they all wait in the mount."""
        fds = [as_user(self.stack.enter_context, opened(path, os.O_RDWR)) for _ in range(count)]
        self.waiters += [(mount, Background(as_user, self._take_a_turn, fd, label)) for fd in fds]
        waiting = sum(its_mount is mount for its_mount, _ in self.waiters)
        wait_until(lambda: waiting_calls(mount) >= waiting, "the waiters to reach the mount", 20)


@contextlib.contextmanager
def queue_behind(path, kind):
    """Holds the lock during the block, and then lets the whole queue through."""
    with contextlib.ExitStack() as stack:
        queue = Queue(kind, stack)
        with holding(as_user(stack.enter_context, opened(path)), kind):
            yield queue
            # Asking again must neither cost a request for each waiter nor change their order.
            time.sleep(2.5 * RETRY_S)
            assert not queue.served
        for _, waiter in queue.waiters:
            waiter.result(40)


@pytest.mark.parametrize("kind, crowd", [
    pytest.param("flock", CROWD, marks=pytest.mark.also_in_guest), ("ofd", CROWD),
    pytest.param("flock", 2000, marks=[pytest.mark.slow, pytest.mark.timeout(120)])])
@each_holder
def test_crowd_is_served_in_order_with_a_few_requests_each(pair, holder, kind, crowd):
    file = file_in(pair, b"")
    wait_until_idle(pair.mount_b)
    before, start = pair.mount_b.ops(), time.monotonic()
    with queue_behind(getattr(file, holder), kind) as queue:
        for wave in range(WAVES):
            queue.join(pair.mount_b, file.b, crowd // WAVES, wave)
    requests = (pair.mount_b.ops() - before)["lock"]
    # A refusal, a grant and an unlock for each waiter, and retries for the askers alone.
    assert requests <= 3 * crowd + 20 + ASKERS * (time.monotonic() - start) / RETRY_S
    # Lanes take requests from the kernel side by side, so neighbouring waves may mix.
    misplaced = sum(abs(wave - due) > 1 for wave, due in zip(queue.served, sorted(queue.served)))
    assert not misplaced, f"{misplaced} of {crowd} waiters were served far from their turn"


@each_holder
def test_waiter_on_another_mount_is_not_overtaken_by_a_later_crowd(pair, holder):
    file = file_in(pair, b"")
    with queue_behind(getattr(file, holder), "flock") as queue:
        queue.join(pair.mount_b, file.b, CROWD // 10, "early")
        queue.join(pair.mount_a, file.a, 1, "lone")
        time.sleep(RETRY_S)
        queue.join(pair.mount_b, file.b, CROWD // 2, "late")
    # A mount that had settled the wait by itself asks the server only once the lock is free.
    overtakers = queue.served[:queue.served.index("lone")].count("late")
    assert overtakers <= CROWD // 10
