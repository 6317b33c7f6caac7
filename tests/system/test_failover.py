"""Paths fail, return and are commanded while programs work, and nothing is lost or repeated."""

import os
import re
import time

import pytest

from harness import IWARP, Rail, wait_until
from harness.faults import (changes, fail_and_mend, frozen, lose_replies, reconnects, requests,
                            wait_for_requests)
from harness.load import Load

POLICIES = ["round-robin", "min-inflight", "min-latency"]
QUICK = {"heartbeat": "50ms", "path_timeout": "200ms"}


def test_load_is_done_exactly_once_through_cuts_of_alternating_rails(lab, server, rails, lanes):
    mount = lab.mount(server, policy="round-robin", **QUICK)
    with Load(mount) as load:
        for number, fail in enumerate([Rail.cut, lose_replies, Rail.reset, Rail.cut]):
            fail_and_mend(mount, load, rails[number % 2], fail)
    for path in mount.paths():
        assert path["reconnects"] >= 2 and path["failovers"] > 0
    wait_until(lambda: not any(path["inflight"] for path in mount.paths()), "nothing in flight")


@pytest.mark.guest_only
def test_load_is_done_exactly_once_through_cuts_and_removed_devices(lab, server, rails):
    faults = [Rail.cut, lose_replies, lambda rail: rail.remove_device("client"),
              lambda rail: rail.remove_device("server")]
    mount = lab.mount(server, policy="round-robin")
    with Load(mount, pause_s=0.3) as load:
        for number, fail in enumerate(faults):
            fail_and_mend(mount, load, rails[number % 2], fail)
    assert all(path["failovers"] for path in mount.paths())
    assert IWARP or "rxe0c was removed" in mount.log  # Soft-iWARP may hang up first.


@pytest.mark.guest_only
def test_tcp_takes_over_from_rdma_and_hands_back(lab, rails):
    server = lab.server(start=False)
    server.listen = [server.url(0, "rdma"), server.url(1, "tcp")]
    server.start()
    mount = lab.mount(server, lanes=1)
    with Load(mount, pause_s=0.3) as load:
        standing_by = requests(mount)[1]
        load.advance()
        assert requests(mount)[1] == standing_by
        fail_and_mend(mount, load, rails[0], lose_replies)
        took_over = requests(mount)[1]
        assert took_over > standing_by
        load.advance()
        assert requests(mount)[1] == took_over


@pytest.mark.guest_only
def test_min_latency_avoids_a_rail_with_20_ms_added(lab, server, rails):
    def slow_rail_is_known():
        fast, slow = (path["rtt_us"] for path in reversed(mount.paths()))
        return slow > fast + 10_000
    mount = lab.mount(server, policy="min-latency", lanes=1)
    rails[0].delay(20)
    wait_until(slow_rail_is_known, "the delay to be measured")
    before = requests(mount)
    for _ in range(200):
        os.statvfs(mount)
    slow, fast = (now - then for now, then in zip(requests(mount), before))
    assert fast > 0.9 * (slow + fast) and fast >= 180


def test_paths_come_and_go_by_command_under_load(lab, server, lanes):
    mount = lab.mount(server, paths=server.listen[:1], policy="round-robin")
    first, second = server.listen
    with Load(mount) as load:
        for _ in range(3):
            mount.path_command("add", second)
            wait_for_requests(mount, 1)
            mount.path_command("disconnect", first)
            mount.wait_for_states("disconnected", "connected")
            load.advance()
            mount.path_command("reconnect", first)
            wait_for_requests(mount, 0)
            mount.path_command("reconnect", second)
            wait_for_requests(mount, 1)
            mount.path_command("remove", second)
            mount.wait_for_states("connected")
            load.advance()


def test_changing_policy_under_load_leaves_nothing_counted_in_flight(mount):
    with Load(mount):
        for policy in POLICIES * 10:
            mount.set(f"policy={policy}")
            status = mount.status()
            assert status["policy"] == policy
            assert all(0 <= path["inflight"] <= 2 * status["queue_depth"]
                       for path in status["paths"])
    wait_until(lambda: not any(path["inflight"] for path in mount.paths()), "nothing in flight")


@pytest.mark.parametrize("policy", POLICIES)
def test_policy_never_picks_a_path_that_is_down(lab, server, rails, policy):
    mount = lab.mount(server, policy=policy, lanes=1)
    for rail in rails:
        rail.reset()
        wait_until(lambda: mount.states()[rail.number] == "reconnecting", "the path to fail")
        before = requests(mount)[rail.number]
        for _ in range(50):
            os.statvfs(mount)
        assert requests(mount)[rail.number] == before
        rail.mend()
        mount.wait_for_states("connected", "connected")


@pytest.mark.parametrize("fail", [Rail.cut, Rail.reset])
def test_mount_comes_up_on_one_path_and_takes_the_other_when_it_answers(lab, server, rails, fail):
    fail(rails[0])
    mount = lab.mount(server, all_paths=False, policy="round-robin")
    assert mount.states() == ["connecting", "connected"]
    with Load(mount):
        rails[0].mend()
        wait_for_requests(mount, 0)


def test_each_change_of_state_is_logged_once_with_its_reason(lab, server, rails):
    mount = lab.mount(server, lanes=4, **QUICK)
    url = server.url(0)
    start = len(changes(mount, url))
    rails[0].cut()
    mount.wait_for_states("reconnecting", "connected")
    assert "no answer" in mount.paths()[0]["reason"]
    rails[0].reset()
    wait_until(lambda: "refused" in mount.paths()[0]["reason"], "an attempt to fail")
    rails[0].mend()
    mount.wait_for_states("connected", "connected")
    assert not mount.paths()[0]["reason"]
    mount.path_command("disconnect", url)
    lost, back, commanded = changes(mount, url)[start:]
    assert re.fullmatch(r"reconnecting: no answer for \d+ ms", lost)
    assert (back, commanded) == ("connected", "disconnected: by command")


def test_path_gives_up_after_max_reconnects_until_it_is_told_to_try(lab, server, rails):
    mount = lab.mount(server, max_reconnects=2)
    rails[0].reset()
    mount.wait_for_states("disconnected", "connected")
    assert "max_reconnects" in mount.paths()[0]["reason"]
    rails[0].mend()
    (mount / "file").write_text("by the other path")
    assert mount.states() == ["disconnected", "connected"]
    mount.path_command("reconnect", server.url(0))
    mount.wait_for_states("connected", "connected")


def test_stalled_server_causes_no_reconnect(lab, server):
    mount = lab.mount(server)
    with Load(mount) as load:
        server.pause()
        time.sleep(2)  # The fault itself: well past path_timeout.
        server.resume()
        load.advance()
    assert reconnects(mount) == 0


def test_frozen_storage_causes_no_reconnect(lab):
    disk = lab.disk()
    mount = lab.mount(lab.server(directory=disk))
    with Load(mount) as load:
        with frozen(disk):
            time.sleep(2)  # The fault itself: well past path_timeout.
            assert any(path["inflight"] for path in mount.paths())
        load.advance()
    assert reconnects(mount) == 0
