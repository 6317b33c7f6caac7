"""The transports' own suite, which uses RDMA when it runs in the guest."""

import os
from pathlib import Path

import pytest

from harness import BUILD, IWARP, run, strict_nic


@pytest.mark.guest_only
def test_rdma_transport_keeps_its_contract(lab):
    build = Path(os.environ.get("PLAITFS_ASAN_BIN", BUILD))
    nic = {} if IWARP else strict_nic("steady")  # It makes calls fail by itself.
    result = run([build / "tests/unit/test_transport"], env={"TEMP": str(lab.directory()), **nic})
    assert "100%: Checks:" in result.stdout


@pytest.mark.guest_only
@pytest.mark.not_on_iwarp("it has no such message")
def test_connection_needs_no_confirmation_from_the_connection_manager(lab, server):
    # RoCE, a datagram, and the management attribute "ready to use".
    run("nft 'add table inet lossy; add chain inet lossy in { type filter hook input priority 0; "
        "udp dport 4791 @th,64,8 0x64 @th,352,16 0x14 counter drop; }'")
    try:
        (lab.mount(server, lanes=1) / "file").write_text("text")
        assert "counter packets 0 " not in run("nft list table inet lossy").stdout
    finally:
        run("nft delete table inet lossy")
