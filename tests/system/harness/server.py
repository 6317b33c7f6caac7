"""A plaitfsd process, with its key, state and exported directory."""

import fcntl
import itertools
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from .process import Daemon, User, forbid_io_uring, is_readable, plaitfs, wait_until
from .rails import Rail
from .sandbox import BIN, TRANSPORT

_ports = itertools.count(10000)
_key = b""


def copy_key(path: Path, user: User | None = None) -> Path:
    """Write the run's usual key to path. It is made once, since starting a program takes time."""
    global _key
    if not _key:
        plaitfs("keygen", path)
        _key = path.read_bytes()
    path.write_bytes(_key)
    path.chmod(0o600)
    if user:
        os.chown(path, user.uid, user.gid)
    return path


def _lines(settings: Mapping[str, object]) -> str:
    return "".join(f"{key} = {item}\n" for key, value in settings.items()
                   for item in (value if isinstance(value, list) else [value]))


class Server(Daemon):
    """Options are attributes, read at each start(), so a restart can change them.

    directory   what to export; by default a new, empty one
    listen      URLs; by default both rails, on a port of this server's own; [] for no --listen
    args        more arguments
    settings, export
                keys for [server] and [export data] (a list repeats the key); either makes the
                server run from a config file
    config      a whole config file, in which {listen} (whole lines), {directory}, {key_file} and
                {state_dir} are filled in
    user        run as this User
    prefix      a command that runs the server, such as ["prlimit", "--nofile=1024"]
    io_uring    False forbids it
    programs    the directory of plaitfsd: BIN, or RELEASE_BIN
    """

    def __init__(self, home: Path, *, directory: Path | None = None,
                 listen: Sequence[str] | None = None, transport: str = TRANSPORT,
                 args: Sequence[object] = (), queue_depth: int | None = None,
                 root_squash: bool = False, read_only: bool = False,
                 settings: Mapping[str, object] | None = None,
                 export: Mapping[str, object] | None = None, config: str | None = None,
                 user: User | None = None, prefix: Sequence[object] = (),
                 env: Mapping[str, str] | None = None, io_uring: bool = True,
                 programs: Path = BIN) -> None:
        super().__init__(home.with_suffix(".log"))
        self.home, self.state_dir, self.config_file = home, home / "state", home / "server.conf"
        self.directory = directory or home / "export"
        for path in [home] + ([] if directory else [self.directory]):
            path.mkdir()
            if user:
                os.chown(path, user.uid, user.gid)
        self.key_file = copy_key(home / "key", user)
        self.port = next(_ports)
        self.listen = ([self.url(rail, transport) for rail in (0, 1)] if listen is None
                       else list(listen))
        self.args, self.queue_depth = list(args), queue_depth
        self.root_squash, self.read_only = root_squash, read_only
        self.settings, self.export, self.config = dict(settings or {}), dict(export or {}), config
        self.user, self.prefix, self.env, self.io_uring = user, prefix, env or {}, io_uring
        self.programs = programs

    def url(self, rail: int = 0, transport: str = TRANSPORT) -> str:
        return f"{transport}://{Rail(rail).address}:{self.port}"

    @property
    def uses_config(self) -> bool:
        return bool(self.config is not None or self.settings or self.export)

    @property
    def source(self) -> str:
        """HOST:/EXPORT, as given to mount."""
        return f"{Rail(0).address}:/{'data' if self.uses_config else ''}"

    def write_config(self) -> None:
        listen = _lines({"listen": self.listen})
        if self.config is not None:
            text = self.config.format(listen=listen, directory=self.directory,
                                      key_file=self.key_file, state_dir=self.state_dir)
        else:
            depth = {"queue_depth": self.queue_depth} if self.queue_depth else {}
            text = ("[server]\n" + listen
                    + _lines({"state_dir": self.state_dir, **depth, **self.settings})
                    + "[export data]\n"
                    + _lines({"directory": self.directory, "key_file": self.key_file,
                              "root_squash": "yes" if self.root_squash else "no",
                              "read_only": "yes" if self.read_only else "no", **self.export}))
        self.config_file.write_text(text)

    def command(self) -> list[object]:
        plaitfsd = self.programs / "plaitfsd"
        if self.uses_config:
            self.write_config()
            return [*self.prefix, plaitfsd, "-c", self.config_file, *self.args]
        return [*self.prefix, plaitfsd, *(w for url in self.listen for w in ("--listen", url)),
                "--key-file", self.key_file, "--state-dir", self.state_dir,
                *(["--queue-depth", self.queue_depth] if self.queue_depth else []),
                *([] if self.root_squash else ["--no-root-squash"]),
                *(["--read-only"] if self.read_only else []), *self.args, self.directory]

    def start(self, command: Sequence[object] | None = None, stored: Sequence[int] = ()) -> None:
        """Start the server, or the given plaitfsd command, and wait for its readiness notice."""
        address = self.home / "notify"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(str(address))
            address.chmod(0o666)
            self.launch(command or self.command(), user=self.user,
                        env={"NOTIFY_SOCKET": str(address), **self.env}, pass_fds=stored,
                        preexec_fn=None if self.io_uring else forbid_io_uring)

            def ready() -> bool:
                assert self.running, f"plaitfsd exited with status {self.wait()}:\n{self.log}"
                return is_readable(notices.fileno(), 0.1) and b"READY=1" in notices.recv(4096)
            wait_until(ready, "plaitfsd to be ready")

    def restart(self, kill: bool = False) -> None:
        """Stop the server with SIGTERM or SIGKILL, and start it on the same state."""
        if kill:
            self.kill()
        else:
            self.stop()
        self.start()

    def restart_as_systemd_does(self) -> None:
        """Keep the descriptors that it stores as it stops, and pass them to the next. Unlike
        systemd it does so once, so their clients must be back before another restart."""
        address, names, fds = self.home / "notify", [], []
        address.unlink()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(str(address))
            address.chmod(0o666)
            self.stop()
            while is_readable(notices.fileno()):
                text, passed, _, _ = socket.recv_fds(notices, 4096, 1)
                for fd in passed:
                    names.append(text.decode().split("FDNAME=")[1])
                    fds.append(fcntl.fcntl(fd, fcntl.F_DUPFD, 100))
                    os.close(fd)
        moves = " ".join(f"{3 + number}<&{fd} {fd}<&-" for number, fd in enumerate(fds))
        self.start(["bash", "-c", f'LISTEN_PID=$$ LISTEN_FDNAMES={":".join(names)} exec "$@" '
                    + moves, "bash", *self.command()], fds)
        for fd in fds:
            os.close(fd)

    def reload(self) -> None:
        """Write the config file again, and send SIGHUP."""
        self.write_config()
        self.signal(signal.SIGHUP)
