"""Several healthy paths: finding them, and sharing the work among them."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import IN_GUEST, IWARP, TRANSPORT, assert_same, noise, opened, plaitfs, wait_until

MIB = 1 << 20
ROCE = IN_GUEST and not IWARP
POLICIES = ["round-robin", "min-inflight", "min-latency"]


def connected(mount):
    return [path["url"] for path in mount.paths() if path["state"] == "connected"]


def reaches(urls, prefix):
    return any(url.startswith(prefix) for url in urls)


def test_status_has_every_promised_field(lab):
    server = lab.server(queue_depth=24)
    # Before the mount, or the notice of this write could make it read the file twice.
    (server.directory / "read").write_bytes(bytes(2 * MIB))
    mount = lab.mount(server, paths=server.listen[::-1])
    (mount / "written").write_bytes(bytes(MIB))
    (mount / "read").read_bytes()
    status = mount.status()
    assert (status["policy"], status["queue_depth"]) == ("min-inflight", 24)
    assert status["ops"]["write"]["count"] > 0 and status["ops"]["read"]["count"] > 0
    assert [path["url"] for path in status["paths"]] == server.listen[::-1]
    for path in status["paths"]:
        assert {"reason", "inflight", "requests", "rtt_us"} <= path.keys()
        assert (path["transport"], path["state"]) == (TRANSPORT, "connected")
        assert path["failovers"] == path["reconnects"] == 0
    assert MIB <= sum(path["written_bytes"] for path in status["paths"]) < 1.1 * MIB
    assert 2 * MIB <= sum(path["read_bytes"] for path in status["paths"]) < 2.2 * MIB


def test_round_robin_shares_requests_evenly(lab, server, lanes):
    mount = lab.mount(server, policy="round-robin")
    before = [path["requests"] for path in mount.paths()]
    for _ in range(200):
        os.statvfs(mount)
    sent = [path["requests"] - count for path, count in zip(mount.paths(), before)]
    assert min(sent) >= 100 - lanes


def test_min_inflight_avoids_the_path_that_is_stuck(lab, server, rails):
    mount = lab.mount(server, policy="min-inflight", lanes=1, path_timeout="30s")
    rails[0].cut()
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(os.statvfs, mount) for _ in range(200)]
        try:
            wait_until(lambda: sum(call.done() for call in calls) >= 192, "the other path to serve")
        finally:
            rails[0].mend()
    assert all(call.result().f_blocks for call in calls)


@pytest.mark.also_in_guest
def test_every_policy_can_be_set_and_carries_data(tree):
    for policy in reversed(POLICIES):
        tree.mount.set(f"policy={policy}")
        assert tree.mount.status()["policy"] == policy
        (tree.mounted / policy).write_bytes(noise(MIB))
        assert_same((tree.stored / policy).read_bytes(), noise(MIB))


def test_unknown_policy_changes_nothing(mount):
    result = plaitfs("set", mount, "policy=fastest", check=False)
    assert result.returncode != 0 and "fastest" in result.stderr
    assert mount.status()["policy"] == "min-inflight"


def test_path_dials_from_the_given_address(lab, rails):
    source = rails[0].client_address
    allowed = lab.server(export={"clients": f"{rails[1].client_address}/32"})
    lab.mount(allowed, paths=[f"{allowed.url(0)}?from={rails[1].client_address}"])
    refused = lab.mount(allowed, start=False, paths=[f"{allowed.url(0)}?from={source}"])
    assert plaitfs(*refused.command()[1:], check=False).returncode != 0


def test_configured_addresses_are_discovered(lab, rails):
    server = lab.server(listen=[f"tcp://{rail.address}" for rail in rails])
    mount = lab.mount(server, paths=[], all_paths=False)
    wait_until(lambda: reaches(connected(mount), f"tcp://{rails[1].address}"), "the second rail")
    assert len(mount.paths()) == 2


def test_nothing_is_discovered_over_loopback(lab, rails):
    server = lab.server(listen=["tcp://127.0.0.1", f"tcp://{rails[1].address}"])
    mount = lab.mount(server, source="127.0.0.1:/", paths=[])
    (mount / "file").write_bytes(bytes(MIB))
    assert len(mount.paths()) == 1


def test_given_paths_are_the_only_ones_dialled(lab, server):
    mount = lab.mount(server, source="only-a-label:/", paths=[server.url(1)])
    (mount / "file").write_bytes(bytes(MIB))
    assert [path["url"] for path in mount.paths()] == [server.url(1)]


@pytest.mark.guest_only
def test_rdma_rails_are_discovered_and_tcp_stands_by(lab, rails):
    def found():
        urls = connected(mount)
        return all(reaches(urls, f"rdma://{rail.address}") for rail in rails)

    def written_over_tcp():
        return sum(path["written_bytes"] for path in mount.paths() if path["transport"] == "tcp")
    server = lab.server(listen=[])
    mount = lab.mount(server, paths=[], all_paths=False, lanes=1)
    wait_until(found, "both RDMA rails")
    before = written_over_tcp()
    (mount / "file").write_bytes(noise(MIB))
    assert_same((server.directory / "file").read_bytes(), noise(MIB))
    assert written_over_tcp() == before


@pytest.mark.also_in_guest
def test_both_rails_serialize_the_data_both_ways(tree, rails):
    def counts(side):
        return [rail.rdma_counters(side)["rcvd_pkts"] * 4096 if ROCE else rail.bytes_to(side)
                for rail in rails]

    def assert_shared(side, action):
        before = counts(side)
        action()
        for old, new in zip(before, counts(side)):
            assert new - old > len(data) / 5
    data = noise(8 * MIB)
    (tree.stored / "down").write_bytes(data)
    tree.mount.set("policy=round-robin")
    assert_shared("server", lambda: (tree.mounted / "up").write_bytes(data))
    assert_shared("client", lambda: assert_same((tree.mounted / "down").read_bytes(), data))
    assert_same((tree.stored / "up").read_bytes(), data)


@pytest.mark.also_in_guest
def test_64_writers_on_a_queue_depth_of_2_never_overrun_a_receiver(lab, lanes, rails):
    def not_ready():
        counters = [rail.rdma_counters(side) for rail in rails for side in rail.devices if ROCE]
        return sum(device["rcvd_rnr_err"] + device["send_rnr_err"] for device in counters)

    def write(number):
        with opened(mount / str(number)) as fd:
            for size in sizes:
                os.write(fd, noise(size, number))
    sizes = [100, 4096, 40_000, 1]
    before = not_ready()
    server = lab.server(queue_depth=2)
    mount = lab.mount(server)
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(write, range(64)))
    for number in range(64):
        assert_same((server.directory / str(number)).read_bytes(),
                    b"".join(noise(size, number) for size in sizes))
    assert not_ready() == before
    assert [path["reconnects"] for path in mount.paths()] == [0, 0]
