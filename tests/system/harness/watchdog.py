"""Ends a test that hangs.

No handled signal ends a wait in a mount, and a thread that waits in a page fault holds Python's
global lock. So the watchdog is a process of its own, and aborts the mounts as well as signalling.
"""

import os
import select
import signal
import struct
from pathlib import Path

from . import kernel

_MESSAGE = struct.Struct("d")


class Watchdog:
    def __init__(self, work: Path) -> None:
        orders, self._orders = os.pipe()
        if os.fork() == 0:
            try:
                os.close(self._orders)
                _watch(orders, work)
            finally:
                os._exit(0)
        os.close(orders)

    def arm(self, seconds: float) -> None:
        """Send SIGALRM and abort the mounts every so many seconds, until armed with 0."""
        os.write(self._orders, _MESSAGE.pack(seconds))


def _watch(orders: int, work: Path) -> None:
    seconds = 0.0
    while True:
        if select.select([orders], [], [], seconds or None)[0]:
            message = os.read(orders, _MESSAGE.size)
            if not message:
                return
            seconds, = _MESSAGE.unpack(message)
            continue
        os.kill(os.getppid(), signal.SIGALRM)
        for entry in kernel.mounts_under(work):
            if entry.kind.startswith("fuse"):
                kernel.force_unmount(entry.point)
