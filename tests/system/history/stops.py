"""Holds up a process for a while, as a scheduler's suspend or a CPU quota does."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
QUOTA_US, PERIOD_US = 1000, 250_000


@contextlib.contextmanager
def suspended(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _own_cpu_group() -> Path:
    groups = {controller: path.lstrip("/")
              for line in Path("/proc/self/cgroup").read_text().splitlines()
              for _, controllers, path in [line.split(":", 2)]
              for controller in controllers.split(",")}
    return CGROUPS / "cpu" / groups["cpu"] if "cpu" in groups else CGROUPS / groups.get("", "")


@contextlib.contextmanager
def _small_group() -> Iterator[Path]:
    """A new cgroup with a small quota, below this process's own so that its limits still apply."""
    group = Path(tempfile.mkdtemp(prefix="plaitfs-history.", dir=_own_cpu_group()))
    try:
        if (group / "cpu.cfs_quota_us").exists():
            (group / "cpu.cfs_period_us").write_text(str(PERIOD_US))
            (group / "cpu.cfs_quota_us").write_text(str(QUOTA_US))
        else:
            (group / "cpu.max").write_text(f"{QUOTA_US} {PERIOD_US}")
        yield group
    finally:
        group.rmdir()


def has_quotas() -> bool:
    if not (_own_cpu_group() / "cgroup.procs").exists():
        return False
    try:
        with _small_group():
            return True
    except OSError:
        return False


@contextlib.contextmanager
def throttled(pid: int) -> Iterator[None]:
    with _small_group() as group:
        (group / "cgroup.procs").write_text(str(pid))
        try:
            yield
        finally:
            (group.parent / "cgroup.procs").write_text(str(pid))
