"""What a second rail adds, when the rails are what limits the speed."""

import os
import statistics

from common import MIB, Options, figure, seconds_for, shell
from harness import IN_GUEST, Lab

WORK = {"sequential reader": "dd if=file of=/dev/null bs=1M",
        "direct writer": "dd if=/dev/zero of=file bs=1M count={size} oflag=direct conv=notrunc"}


def rails(lab: Lab, options: Options) -> None:
    """One stream's speed on two rate-limited rails, against one."""
    megabits, size = (40, 16) if IN_GUEST else (200, options.size(64, 8))
    server = lab.server()
    (server.directory / "file").write_bytes(os.urandom(size * MIB))
    for rail in lab.rails:
        rail.limit(megabits)

    def speed(command: str, rail_count: int) -> float:
        mount = lab.mount(server, paths=server.listen[:rail_count])
        seconds = seconds_for(lambda: shell(command.format(size=size), mount.path))
        mount.unmount()
        return size / seconds

    for name, command in WORK.items():
        one, two = (statistics.median(speed(command, count) for _ in range(options.rounds))
                    for count in (1, 2))
        figure(f"{name}: one rail of {megabits} Mbit/s", one, "MiB/s")
        figure(f"{name}: two rails against one", two / one, "times", at_least=1.8)
