"""The transports' own suite, which uses RDMA when it runs in the guest."""

import os
from pathlib import Path

import pytest

from harness import BUILD, run


@pytest.mark.guest_only
def test_rdma_transport_keeps_its_contract(lab):
    build = Path(os.environ.get("PLAITFS_ASAN_BIN", BUILD))
    result = run([build / "tests/unit/test_transport"], env={"TEMP": str(lab.directory())})
    assert "100%: Checks:" in result.stdout
