"""docs/consistency.md as code: which changes a call is sure to see.

A call may show any change that began before the call ended, unless it is sure to see a later change
of the same thing. Nothing here knows how the client works.
"""

from dataclasses import dataclass, field

from .model import NEVER, Change, Lock
from .steps import LOCAL, Period

OWN = "A site's own changes show at once"
NO_DELAY = "With no delay: a name, or what was closed or unlocked, shows at the next open or lock"
BARRIER = "After a barrier: a change that has returned shows on every other mount"
NOTICE = "After a notice: local changes and unclosed writes reach a mount's cache"
STORED = "Writes: the server has the bytes when the call returns"
HELD_BYTES = "A read gives only bytes that the file has held, and is never padded with zeros"
APPENDS = "Appends never overwrite each other"
LOCKS = "Locks exclude other mounts and local programs alike"
ONE_INODE = "A file has one inode number"
SQLITE = 'SQLite keeps every commit, or says "database is locked"'
AS_EXT4 = "Programs run on a mount as they do on ext4"

# The only allowances. A result is checked without them first, so that their use can be counted.
BEHIND = "a mount was behind"
SLOW_NOTICE = "a notice took over 100 ms"
BUSY_DIRECTORY = "a mount was changing the same directory"
CHANGED_TWICE = "ESTALE, as a name changed twice during a call"
ALLOWANCES = [BEHIND, SLOW_NOTICE, BUSY_DIRECTORY, CHANGED_TWICE]

BARRIER_WAIT_S = 0.1
NOTICE_S = 0.1
SLOW_NOTICE_S = 1.0
CATCH_UP_S = 1.0


@dataclass
class Delays:
    """When each mount was stopped, and when each made a change that may have left others behind."""

    stopped: list[Period] = field(default_factory=list)
    slow_changes: list[Period] = field(default_factory=list)

    def forget_before(self, time: float) -> None:
        for periods in (self.stopped, self.slow_changes):
            periods[:] = [period for period in periods if period.end + CATCH_UP_S > time]

    def is_behind(self, site: str, start: float, end: float) -> bool:
        periods = [*(period for period in self.stopped if period.site == site),
                   *(period for period in self.slow_changes if period.site != site)]
        return any(period.start < end and start < period.end + CATCH_UP_S for period in periods)

    def running_time(self, sites: tuple[str, str], start: float, end: float) -> float:
        return end - start - sum(max(0, min(end, period.end) - max(start, period.start))
                                 for period in self.stopped if period.site in sites)


def _coherent(a: str, b: str) -> bool:
    """Whether these two ways to reach a file on one mount see each other at once."""
    return not ("mapped" in (a, b) and (a in ("direct", "ring") or b in ("direct", "ring")))


def _take_turns(a: Lock | None, b: Lock | None) -> bool:
    return bool(a and b and a.excludes(b))


def precedes(a: Change, b: Change) -> bool:
    """Whether b is sure to reach the file after a."""
    return a.end < b.start and (a.stored < b.start or _take_turns(a.lock, b.lock)
                                or (a.site == b.site and _coherent(a.how, b.how)))


@dataclass
class View:
    """One call's view of the changes."""

    delays: Delays
    allowed: frozenset[str]
    site: str
    start: float
    end: float
    how: str = ""
    lock: Lock | None = None
    refreshed: float = -NEVER  # When the open or the lock began that "with no delay" counts from.
    sized: float = NEVER  # When the descriptor was last opened or given to fstat.

    def sees(self, change: Change, as_size: bool = False) -> str | None:
        """The promise by which the call must see the change, if there is one."""
        if change.end > self.start:
            return None
        is_own = change.site == self.site
        # sendfile and mappings learn a size that the kernel did not set from a notice or from stat.
        size_lags = as_size and self.how in ("mapped", "sendfile")
        if (is_own and _coherent(change.how, self.how)
                and not (size_lags and change.how in ("ring", "append"))):
            return OWN
        if change.closed < self.refreshed or _take_turns(change.lock, self.lock):
            return NO_DELAY
        if is_own and not _coherent(change.how, self.how) and self.how == "mapped":
            return None
        if self.site == LOCAL and change.stored < self.start:
            return STORED
        asked = self.sized if size_lags else self.start
        if change.site != LOCAL and change.synced < self.start:
            if BEHIND in self.allowed and self.delays.is_behind(self.site, self.start, self.end):
                return None
            if change.synced < asked and not (
                    BEHIND in self.allowed and self.delays.is_behind(self.site, asked, self.end)):
                return BARRIER
        sent = change.synced if change.how == "mapped" else change.end
        limit = SLOW_NOTICE_S if SLOW_NOTICE in self.allowed else NOTICE_S
        if self.start - sent > limit and self.delays.running_time((change.site, self.site), sent,
                                                                  self.start) > limit:
            return NOTICE
        return None
