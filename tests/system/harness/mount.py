"""A mount and, in the foreground, the process that serves it."""

import json
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import bystanders, kernel
from .process import Daemon, User, plaitfs, wait_until
from .sandbox import BIN
from .server import Server


class Mount(Daemon):
    """`mount / "name"` is a path in the mount, and `mount.path` its top.

    paths       URLs for path=; by default all that the server listens on; [] discovers them
    source      HOST:/EXPORT, in place of the server's
    options     more mount options, such as ["ro"]; any other keyword becomes KEY=VALUE
    args        more arguments
    user        mount as this User
    prefix      a command that runs the client
    contained   run the client in a PID namespace of its own, where callers have no thread id
    programs    the directory of the plaitfs that serves the mount: BIN, or RELEASE_BIN
    """

    def __init__(self, path: Path, server: Server, *, paths: Sequence[str] | None = None,
                 source: str | None = None, options: str | Sequence[str] = (),
                 args: Sequence[object] = (), user: User | None = None,
                 prefix: Sequence[object] = (), env: Mapping[str, str] | None = None,
                 programs: Path = BIN, contained: bool = False, **values: object) -> None:
        super().__init__(path.with_suffix(".log"))
        self.path, self.server, self.source = path, server, source or server.source
        self.args, self.user, self.prefix, self.env = args, user, prefix, env
        self.programs, self.contained = programs, contained
        self.urls = list(server.listen if paths is None else paths)
        path.mkdir()
        key_file = Path(shutil.copy(server.key_file, path.with_suffix(".key")))
        if user:
            os.chown(path, user.uid, user.gid)
            os.chown(key_file, user.uid, user.gid)
        values.setdefault("key_file", key_file)
        self.options = [*(f"path={url}" for url in self.urls),
                        *(f"{key}={value}" for key, value in values.items() if value is not None),
                        *([options] if isinstance(options, str) else options)]

    def __truediv__(self, name: str | Path) -> Path:
        return self.path / name

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def command(self) -> list[object]:
        """The command that makes this mount in the background."""
        options = ["-o", ",".join(self.options)] if self.options else []
        return [*self.prefix, self.programs / "plaitfs", "mount", self.source, self.path, *options,
                *self.args]

    def start(self, all_paths: bool = True) -> None:
        """Mount in the foreground. With all_paths, wait until every path is connected."""
        if self.contained:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._launch_contained).result()
        else:
            self.launch([*self.command(), "-f"], user=self.user, env=self.env)

        def ready() -> bool:
            assert self.running, f"plaitfs mount exited with status {self.wait()}:\n{self.log}"
            return self.mounted and self._ready(all_paths)
        wait_until(ready, "the mount and its paths", 20)
        bystanders.visit(self.path)

    def _launch_contained(self) -> None:
        """The namespace is for this thread's children alone. Unlike unshare(1), this leaves no
        process between us and the client, so signals reach it."""
        kernel.call("unshare", kernel.CLONE_NEWPID)
        # The leak check looks for its own threads in /proc, which is the outer namespace's.
        sanitizer = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        self.launch([*self.command(), "-f"], user=self.user, env={**sanitizer, **(self.env or {})})

    def _ready(self, all_paths: bool) -> bool:
        answer = plaitfs("status", self.path, "--json", user=self.user, check=False)
        if not answer.stdout:
            return False
        connected = [path["state"] == "connected" for path in json.loads(answer.stdout)["paths"]]
        return any(connected) and (all(connected) or not all_paths)

    @property
    def entry(self) -> kernel.MountEntry | None:
        """The mount's line in the mount table."""
        return next((e for e in kernel.mounts_under(self.path) if e.point == self.path), None)

    @property
    def mounted(self) -> bool:
        return self.entry is not None

    def unmount(self) -> None:
        bystanders.leave(self.path)
        kernel.call("umount2", self.path, 0)
        self.reap()

    def remount(self) -> None:
        """Mount again, with cold caches."""
        self.unmount()
        self.start()

    def close(self) -> None:
        """Unmount, whatever state the mount is in."""
        self.resume()
        bystanders.leave(self.path)
        if self.mounted:
            try:
                kernel.call("umount2", self.path, 0)
            except OSError:
                kernel.force_unmount(self.path)
        self.reap()

    def status(self) -> Any:
        return json.loads(plaitfs("status", self.path, "--json", user=self.user).stdout)

    def paths(self) -> Any:
        return self.status()["paths"]

    def states(self) -> list[str]:
        return [path["state"] for path in self.paths()]

    def wait_for_states(self, *states: str, timeout: float = 10) -> None:
        wait_until(lambda: self.states() == list(states), f"paths to be {states}", timeout)

    def ops(self) -> Counter[str]:
        """Requests sent so far, by operation. Subtract two of these to see what a step sent."""
        return Counter({name: op["count"] for name, op in self.status()["ops"].items()})

    def set(self, setting: str) -> None:
        plaitfs("set", self.path, setting, user=self.user)

    def path_command(self, verb: str, url: str,
                     check: bool = True) -> "subprocess.CompletedProcess[str]":
        return plaitfs("path", verb, self.path, url, user=self.user, check=check)
