"""RDMA under the locked-memory limits that systems set by default."""

import pytest

from harness import assert_same, noise, run, wait_until

pytestmark = pytest.mark.guest_only


def limited_to(size):
    return ["prlimit", f"--memlock={size}", "setpriv", "--bounding-set=-ipc_lock"]


def assert_carries_data(mount):
    data = noise(3 << 20)
    (mount / "up").write_bytes(data)
    (mount.server.directory / "down").write_bytes(data)
    assert_same((mount.server.directory / "up").read_bytes(), data)
    assert_same((mount / "down").read_bytes(), data)


def test_rdma_works_on_both_rails_within_8_mib(lab):
    server = lab.server(prefix=limited_to(8 << 20))
    mount = lab.mount(server, prefix=limited_to(8 << 20), policy="round-robin")
    assert_carries_data(mount)
    assert all(path["written_bytes"] and path["read_bytes"] for path in mount.paths())


@pytest.mark.not_on_iwarp("it has TCP and RDMA on one port")
def test_client_names_a_limit_of_64_kib_and_uses_tcp_if_it_may(lab):
    server = lab.server(start=False)
    server.listen = [server.url(0, "rdma"), server.url(0, "tcp")]
    server.start()
    alone = lab.mount(server, start=False, paths=server.listen[:1], prefix=limited_to(64 << 10))
    refusal = run(alone.command(), check=False)
    assert refusal.returncode and "(RLIMIT_MEMLOCK) is 64 KiB" in refusal.stderr
    mount = lab.mount(server, all_paths=False, prefix=limited_to(64 << 10))
    wait_until(lambda: "(RLIMIT_MEMLOCK) is 64 KiB" in mount.paths()[0]["reason"], "the reason")
    (mount / "file").write_text("over TCP")


def test_server_names_a_limit_of_64_kib_and_serves_tcp_if_it_may(lab):
    server = lab.server(start=False, prefix=limited_to(64 << 10))
    server.listen = [server.url(0, "rdma"), server.url(0, "tcp")]
    server.start()
    assert "(RLIMIT_MEMLOCK) is 64 KiB" in server.log
    (lab.mount(server, all_paths=False) / "file").write_text("over TCP")
