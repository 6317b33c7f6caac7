"""What real fabrics bring: traffic classes, ports that go down, and many clients on a slow NIC."""

import json
import re
from pathlib import Path

import pytest

from harness import (IWARP, USER, assert_same, noise, plaitfs, run, spare_port, strict_nic,
                     wait_until)
from harness.faults import changes
from harness.load import Load
from sharing import paused


@pytest.mark.also_in_guest
@pytest.mark.not_on_iwarp("Soft-iWARP ignores the class")
@pytest.mark.parametrize("family", ["ip", "ip6"])
def test_packets_serialize_the_traffic_class_both_ways(lab, rails, family):
    server = lab.server(start=False, settings={"tos": 104})
    if family == "ip6":
        server.listen = [server.url().replace(rails[0].address, f"[{rails[0].address6}]")]
    server.start()
    # RoCE's connection manager sends datagrams, which are not a path's.
    rules = ["udp dport 4791 @th,64,8 0x64 accept", "meta l4proto != { tcp, udp } accept",
             f"{family} dscp != 26 counter",
             *(f"iifname {link} {family} dscp 26 counter" for link in rails[0].links.values())]
    run(["nft", "add table inet classes; add chain inet classes in { type filter hook input "
         f"priority 0; iifname != {{ rail0, peer0 }} accept; {'; '.join(rules)}; }}"])
    try:
        mount = lab.mount(server, paths=server.listen[:1], tos=104)
        (mount / "file").write_bytes(noise(100_000))
        assert_same((mount / "file").read_bytes(), noise(100_000))
        counts = re.findall(r"packets (\d+)", run("nft list table inet classes").stdout)
    finally:
        run("nft delete table inet classes")
    assert [count != "0" for count in counts] == [False, True, True]


@pytest.mark.parametrize("value", ["256", "-1", "0x68", "af31"])
def test_bad_traffic_class_is_refused(lab, value):
    result = plaitfs("mount", "store:/", lab.directory(), "-o", f"tos={value}", check=False)
    assert result.returncode and "tos must be a whole number from 0 to 255" in result.stderr


@pytest.mark.guest_only
def test_port_that_goes_down_ends_its_path_with_no_timeout(lab):
    server = lab.server(start=False)
    url = f"rdma://198.19.0.1:{server.port}"
    with spare_port(9, "198.19.0.1/24"):
        server.listen = [url, server.url(1)]
        server.start()
        mount = lab.mount(server, heartbeat="15s", path_timeout="120s", lanes=1)
        # Soft-iWARP does not notice a pulled cable, and Soft-RoCE does not outlive its interface's
        # being shut.
        run(f"ip link set {'spare9' if IWARP else 'far9'} down")
        wait_until(lambda: len(changes(mount, url)) > 1, "the path to end")
        run("ip link set spare9 up; ip link set far9 up")
        wait_until(lambda: changes(mount, url)[-1] == "connected", "the path to return")
        mount.close()
        server.stop()


@pytest.mark.guest_only
@pytest.mark.iwarp_only
def test_first_mount_waits_for_room_in_the_backlog(lab):
    """Other fabrics drop a request that does not fit, but iWARP rejects it."""
    limit = Path("/proc/sys/net/rdma_ucm/max_backlog")
    usual = limit.read_text()
    limit.write_text("1")
    try:
        server = lab.server()
    finally:
        limit.write_text(usual)
    mount = lab.mount(server, start=False, paths=[server.url()], lanes=2)
    with paused(server):
        mount.launch([*mount.command(), "-f"])
        assert not mount.ends_within(0.5), mount.log
    mount.wait_for_log("plaitfs: mounted")
    assert mount.states() == ["connected"]


@pytest.mark.guest_only
@pytest.mark.not_on_iwarp("Soft-iWARP fails after a few dozen connections: see docs/limits.md")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("count, lanes_each, tcp", [
    (3, 8, False), pytest.param(200, 1, False, marks=pytest.mark.slow),
    pytest.param(200, 1, True, marks=pytest.mark.slow, id="200 with TCP standing by")])
def test_crowd_returns_after_a_restart_while_a_connected_mount_works(lab, count, lanes_each, tcp):
    """The crowd shares the guest's one processor with the server, so it is kept cheap and meek."""
    def join(url):
        mount = lab.mount(server, start=False, paths=[url, *standby], lanes=lanes_each, user=USER,
                          heartbeat="15s", path_timeout="120s",
                          prefix=["prlimit", f"--memlock={2 * lanes_each << 20}", "nice", "-19"])
        mount.launch([*mount.command(), "-f"], user=USER, env=strict_nic())
        mount.wait_for_log("mounted")
        mount.wait_for_log(f"{url}: connected")
        mount.pause()
        return mount

    def all_are_back():
        load.advance(1)
        away[:] = [mount for mount in away if changes(mount, mount.urls[0]).count("connected") < 2]
        print(len(away), "away")
        return not away
    server = lab.server(start=False, env=strict_nic(), settings={"session_timeout": "1h"})
    standby = [server.url(0, "tcp")] if tcp else []
    server.listen += standby
    server.start()
    early = lab.mount(server, env=strict_nic(), lanes=1)
    away = [join(server.url(number % 2)) for number in range(count)]
    server.restart()
    wait_until(lambda: len(changes(early, server.url())) > 2, "the early mount to return")
    with Load(early, 1) as load:
        for mount in away:
            mount.resume()
        wait_until(all_are_back, "the crowd to return", 10 + count)
    assert len(json.loads(plaitfs("clients", "--json").stdout)) == count + 1
