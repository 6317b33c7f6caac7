"""plaitfs doctor, against each fault that it names."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import (DRIVER, IN_GUEST, TRANSPORT, USER, forbid_io_uring, plaitfs, run, spare_port,
                     strict_nic)


def examine(*arguments, prefix=(), **options):
    result = run([*prefix, "plaitfs", "doctor", "--json", *arguments], check=False, **options)
    report = json.loads(result.stdout)
    assert report["ok"] == all(check["result"] != "failed" for check in report["checks"])
    assert result.returncode == (not report["ok"])
    assert all(bool(check["cure"]) == (check["result"] != "ok") for check in report["checks"])
    return [f"{c['result']} {c['check']}: {c['detail']} -> {c['cure']}" for c in report["checks"]]


def examine_server(server, *urls, key=None, source=None):
    return examine(source or server.source, "-o", f"key_file={key or server.key_file}",
                   *(f"-opath={url}" for url in urls))


def assert_finds(findings, *patterns):
    for pattern in patterns:
        assert any(re.match(pattern, line) for line in findings), (pattern, findings)


def after(setup, user=None):
    """A prefix that runs a command in a mount namespace of its own, once that has been set up."""
    become = ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"] if user \
        else []
    return ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", *become]


@pytest.mark.also_in_guest
def test_healthy_paths_pass_and_nothing_on_the_server_changes(lab):
    server = lab.server(listen=[])
    before = os.stat(server.directory)
    findings = examine_server(server)
    assert not [line for line in findings if line.startswith("failed")]
    assert_finds(findings, "ok fuse", "ok key", "ok path: tcp://198.18.0.1: .*256 KiB")
    if IN_GUEST:
        assert_finds(findings, f"ok rdma: {DRIVER}0 ", f"ok path: rdma://198.18.0.1 by {DRIVER}",
                     f"ok path: rdma://198.18.1.1 by {DRIVER}")
    assert os.stat(server.directory).st_ctime_ns == before.st_ctime_ns
    assert json.loads(plaitfs("clients", "--json").stdout) == []


def test_report_for_people_gives_the_cure(lab):
    assert re.search(r"^warning +key +.*/etc/plaitfs/key.*\n +Cure: copy",
                     plaitfs("doctor", check=False).stdout, re.M)


def test_fuse_faults(lab):
    assert_finds(examine(prefix=after("mount -t tmpfs dev /dev")), "failed fuse.*modprobe fuse")
    closed = "mount -t tmpfs dev /dev; mknod -m 600 /dev/fuse c 10 229"
    assert_finds(examine(prefix=after(closed, USER)), "failed fuse.*chmod 666")
    no_helper = "mount --bind /etc/passwd /usr/bin/fusermount3"
    assert_finds(examine(prefix=after(no_helper, USER)), "failed fuse.*fusermount3")


@pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="there is an RDMA device")
def test_missing_rdma_device(lab):
    server = lab.server(listen=[])
    assert_finds(examine_server(server, server.url(0, "rdma")), "warning rdma.*no RDMA device",
                 "failed path.*RDMA device.*-> this machine needs an RDMA port")
    assert_finds(examine_server(server), "warning path: the server offers no RDMA")


@pytest.mark.guest_only
def test_rdma_port_faults():
    with spare_port(9) as device:
        assert_finds(examine(), f"warning rdma: {device} .* is down.*ip link set up spare9")
        run("ip link set spare9 up")
        assert_finds(examine(), f"warning rdma: {device} .* no IP address.*ip address add")
    assert_finds(examine(prefix=after("mount -t tmpfs none /dev/infiniband")),
                 "failed rdma.*cannot open")


@pytest.mark.parametrize("limit, finding", [(64 << 10, "failed memlock.*64.0 KiB.*LimitMEMLOCK"),
                                            (8 << 20, "warning memlock.*8.00 MiB")])
def test_locked_memory_limit(limit, finding):
    assert_finds(examine(prefix=["prlimit", f"--memlock={limit}"], user=USER), finding)


def test_root_of_a_user_namespace_has_a_locked_memory_limit():
    assert_finds(examine(prefix=["prlimit", "--memlock=65536", "unshare", "--map-root-user"]),
                 "failed memlock")


@pytest.mark.guest_only
def test_member_of_a_bond_has_the_bonds_address():
    with spare_port(9) as device:
        run("ip link add both type bond mode active-backup; ip link set spare9 master both; "
            "ip address add 198.19.0.1/24 dev both; ip link set both up")
        try:
            assert_finds(examine(), f"ok rdma: {device} .* 198.19.0.1 on both")
        finally:
            run("ip link delete both")


@pytest.mark.guest_only
def test_rails_in_one_subnet_pass_once_the_cures_are_followed():
    def warnings():
        return [line for line in examine() if line.startswith("warning rails: spare")]
    with spare_port(8, "198.19.0.2/24"), spare_port(9, "198.19.0.3/24"):
        found = warnings()
        assert_finds(found, ".*: spare9 and spare8 .* source routing", ".* without arp_ignore")
        try:
            for line in found:
                run(line.split("run: ")[1])
            assert not warnings()
        finally:
            run("sysctl net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.all.arp_announce=0; "
                "ip rule delete from 198.19.0.3", check=False)


@pytest.mark.guest_only
def test_device_without_reliable_connections():
    assert_finds(examine(env=strict_nic("datagram")),
                 f"warning rdma: {DRIVER}0 has no reliable connections.*EFA.*-> mount over TCP")


def test_forbidden_io_uring():
    assert_finds(examine(preexec_fn=forbid_io_uring), "warning io_uring.*thread pool")


def test_key_and_config_faults(lab, server):
    other = lab.directory() / "other"
    assert_finds(examine_server(server, key=other), "failed key.*No such file")
    plaitfs("keygen", other)
    assert_finds(examine_server(server, server.url(), key=other), r"failed path.*\bkey\b.*its key")
    other.chmod(0o644)
    assert_finds(examine_server(server, key=other), "failed key.*chmod 600")
    other.write_text("[defaults]\nlane = 1\n")
    assert_finds(examine("-c", other), "failed config.*other:2: unknown key")


def test_server_faults(lab):
    server = lab.server(export={"read_only": "no"})
    assert_finds(examine_server(server, server.url(), source="store:/dta"),
                 "failed path.*dta.*-> check the export's name")
    assert_finds(examine_server(server, "tcp://absent.invalid", server.url(), "tcp://store:9"),
                 "failed path.*cannot resolve", "ok path", "failed path.*refused.*start plaitfsd")


def test_cut_rail(server, rails):
    rails[1].cut()
    assert_finds(examine_server(server, *server.listen), f"ok path: {server.url(0)}",
                 f"failed path.*{server.url(1)}.*firewall")


@pytest.mark.also_in_guest
def test_switch_that_drops_large_packets(server):
    run("nft 'add table inet switch; add chain inet switch in { type filter hook input priority 0; "
        "iifname { rail1, peer1 } meta length > 1500 drop; }'")
    try:
        findings = examine_server(server, *server.listen)
    finally:
        run("nft delete table inet switch")
    assert_finds(findings, f"ok path: {TRANSPORT}://198.18.0.1",
                 f"failed path: {server.url(1)} carries small messages, but not large.*MTU")
