"""What the export option direct_io does for files that the server has not cached."""

import os
import statistics

from common import Options, figure, seconds_for, shell
from harness import Lab, Mount


def evict(mount: Mount) -> None:
    fd = os.open(mount.server.directory / "file", os.O_RDONLY)
    os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)
    mount.remount()


def direct(lab: Lab, options: Options) -> None:
    """Streams to and from the server's disk, with the export's direct_io off and on."""
    size = options.size(1024, 16)
    work = {"write and fsync": f"dd if=/dev/zero of=file bs=1M count={size} conv=fsync",
            "read, not cached": "dd if=file of=/dev/null bs=1M"}
    mounts = {choice: lab.mount(lab.server(export={"direct_io": choice}))
              for choice in ("no", "yes")}
    times: dict[tuple[str, str], list[float]] = {(name, choice): [] for name in work
                                                 for choice in mounts}
    for _ in range(options.rounds):
        for choice, mount in mounts.items():
            (mount / "file").unlink(missing_ok=True)
            for name, command in work.items():
                times[name, choice].append(seconds_for(lambda: shell(command, mount.path)))
                evict(mount)
    for (name, choice), runs in times.items():
        figure(f"{name}, direct_io = {choice}", size / statistics.median(runs), "MiB/s")
