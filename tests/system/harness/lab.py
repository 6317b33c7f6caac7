"""Everything that one test starts, and its removal."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from . import kernel
from .mount import Mount
from .process import Command, Daemon, run
from .rails import Rail
from .sandbox import RELEASE_BIN, REPORTS, forget_defaults
from .server import Server

_numbers = itertools.count(1)


class Lab:
    """With old_client, mounts are taken from RELEASE_BIN unless a test chooses."""

    def __init__(self, work: Path, lanes: int | None = None, old_client: bool = False,
                 encrypt: bool = False) -> None:
        self.path = work / f"lab{next(_numbers)}"
        self.path.mkdir()
        self.lanes, self.old_client, self.encrypt = lanes, old_client, encrypt
        self.rails = (Rail(0), Rail(1))
        self.servers: list[Server] = []
        self.mounts: list[Mount] = []
        self.jobs: list[Daemon] = []

    def _name(self, kind: str) -> Path:
        return self.path / f"{kind}{next(_numbers)}"

    def server(self, start: bool = True, **options: Any) -> Server:
        server = Server(self._name("server"), **options)
        self.servers.append(server)
        if start:
            server.start()
        return server

    def mount(self, server: Server, start: bool = True, all_paths: bool = True,
              **options: Any) -> Mount:
        options.setdefault("lanes", self.lanes)
        options.setdefault("encrypt", "yes" if self.encrypt else None)
        if self.old_client:
            options.setdefault("programs", RELEASE_BIN)
        mount = Mount(self._name("mount"), server, **options)
        self.mounts.append(mount)
        if start:
            mount.start(all_paths)
        return mount

    def spawn(self, command: Command, **options: Any) -> Daemon:
        """Start a program that is killed at the end. The test judges its exit status."""
        job = Daemon(self._name("job").with_suffix(".log"))
        self.jobs.append(job)
        job.launch(command, **options)
        return job

    def directory(self) -> Path:
        path = self._name("directory")
        path.mkdir()
        return path

    def tmpfs(self, point: Path | None = None, size: str = "64m") -> Path:
        point = point or self.directory()
        point.mkdir(exist_ok=True)
        kernel.mount("tmpfs", point, "tmpfs", f"size={size},mode=755")
        return point

    def disk(self, point: Path | None = None, size: str = "64m") -> Path:
        """Mount a new ext4 file system, on a loop device."""
        point, image = point or self.directory(), self._name("image")
        point.mkdir(exist_ok=True)
        run(["mkfs.ext4", "-q", image, size])
        run(["mount", "-o", "loop", image, point])
        return point

    def logs(self) -> dict[str, str]:
        return {daemon.log_file.name: daemon.log
                for daemon in (*self.servers, *self.mounts, *self.jobs)}

    def faults(self) -> list[str]:
        """Crashes and sanitizer reports so far."""
        faults = [f"{fault}; its log ends:\n{daemon.log[-6000:]}"
                  for daemon in (*self.servers, *self.mounts) for fault in daemon.faults()]
        for report in REPORTS.iterdir():
            faults.append(report.read_text(errors="replace")[:12000])
            report.unlink()
        return faults

    def close(self) -> None:
        """End and remove everything, then fail if a server or a mount misbehaved."""
        for rail in self.rails:
            rail.mend()
        for server in self.servers:
            server.resume()
        for job in self.jobs:
            job.kill()
        for mount in reversed(self.mounts):
            mount.close()
        for entry in kernel.mounts_under(self.path):
            if entry.kind.endswith("plaitfs"):
                kernel.force_unmount(entry.point)
        for server in self.servers:
            server.stop()
        for entry in kernel.mounts_under(self.path):
            kernel.force_unmount(entry.point)
        faults = self.faults()
        shutil.rmtree(self.path, ignore_errors=True)
        forget_defaults()
        assert not faults, "\n".join(faults)
