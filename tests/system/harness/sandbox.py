"""Namespaces for one run: its own processes, network, /run, /etc, /var/lib and /sbin."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from . import kernel

IN_GUEST = "PLAITFS_GUEST" in os.environ
IWARP = os.environ.get("PLAITFS_FABRIC") == "iwarp"
TRANSPORT = "rdma" if IN_GUEST else "tcp"
SLOWDOWN = 6 if IN_GUEST else 1  # Deadlines are multiplied by this.

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PLAITFS_BIN", SOURCE / "build")).resolve()
PRIVATE = Path("/run/sandbox")
BIN = PRIVATE / "bin"
RELEASE_BIN = PRIVATE / "release"
LIBRARIES = PRIVATE / "lib"
REPORTS = PRIVATE / "reports"
USERS = {"alice": 4001, "bob": 4002}


def obstacle() -> str | None:
    """Why this machine cannot run the sandbox, if it cannot."""
    if os.geteuid() != 0:
        return "mounting in private namespaces needs root"
    if not os.path.exists("/dev/fuse"):
        return "there is no /dev/fuse"
    if not IN_GUEST and subprocess.run(["unshare", "--mount", "--net", "true"]).returncode:
        return "namespaces are not permitted here"
    return None


def enter(parent: Path = Path("/var/tmp")) -> Path:
    """Run this program again inside the sandbox. Returns only there, with a scratch directory."""
    if IN_GUEST:
        work = Path(tempfile.mkdtemp(prefix="plaitfs."))
        kernel.call("unshare", 0x20000)  # CLONE_NEWNS. The rails stay in the guest's own network.
    elif "PLAITFS_SANDBOX" in os.environ:
        work = Path(os.environ.pop("PLAITFS_SANDBOX"))
        kernel.mount("run", "/run", "tmpfs", "mode=755")
        kernel.mount("shm", "/dev/shm", "tmpfs")
    else:
        _run_again(Path(tempfile.mkdtemp(prefix="plaitfs.", dir=parent)))
    work.chmod(0o755)
    _populate()
    return work


def _run_again(work: Path) -> None:
    # The shell is process 1: it reaps daemons, and its exit ends whatever still runs.
    command = ["setpriv", "--pdeathsig", "KILL",
               "unshare", "--mount-proc", "--net", "--pid", "--fork", "--kill-child",
               "bash", "-c", '"$@"; exit', "init", sys.executable, *sys.orig_argv[1:]]
    child = subprocess.Popen(command, env={**os.environ, "PLAITFS_SANDBOX": str(work)})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the child too.
    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    status = child.wait()
    subprocess.run(["rm", "-rf", "--one-file-system", work])
    os._exit(status if status >= 0 else 128 - status)


def _populate() -> None:
    os.umask(0o022)
    # The machine's own mounts are not ours to see. Only this namespace's copies are detached.
    for entry in kernel.mounts_under(Path("/")):
        if entry.kind == "fuse.plaitfs" and not IN_GUEST:
            kernel.call("umount2", entry.point, kernel.MNT_DETACH)
    PRIVATE.mkdir(exist_ok=True)
    kernel.mount("sandbox", PRIVATE, "tmpfs", "mode=755")
    BIN.mkdir()
    REPORTS.mkdir()
    REPORTS.chmod(0o1777)
    for name in ("plaitfs", "plaitfsd", "libplaitfs.so.1"):
        if (BUILD / name).exists():
            program(name)
    (BIN / "mount.plaitfs").symlink_to("plaitfs")

    for directory in ("/etc", "/var/lib", "/sbin"):
        _make_private(Path(directory).resolve())
    Path("/sbin/mount.plaitfs").unlink(missing_ok=True)
    Path("/sbin/mount.plaitfs").symlink_to(BIN / "plaitfs")
    Path("/etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n198.18.0.1 store\n")
    _add_users()
    forget_defaults()

    os.mknod(PRIVATE / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    (PRIVATE / "fuse").chmod(0o666)
    kernel.mount(PRIVATE / "fuse", "/dev/fuse", None, flags=kernel.MS_BIND)

    for name in [name for name in os.environ if name.startswith("XDG_")]:
        del os.environ[name]
    os.environ.update(PATH=f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin", HOME=str(PRIVATE / "root"),
                      LC_ALL="C.UTF-8")
    (PRIVATE / "root").mkdir()
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        os.environ[name] = f"log_path={REPORTS}/report:{os.environ.get(name, '')}"
    os.environ["UBSAN_OPTIONS"] += ":print_stacktrace=1"
    os.environ["ASAN_OPTIONS"] += ":verify_asan_link_order=0"  # The strict NIC comes first.
    if not IN_GUEST:
        subprocess.run([SOURCE / "scripts/rails"], check=True)


def _make_private(directory: Path) -> None:
    upper, scratch = PRIVATE / f"{directory.name}.upper", PRIVATE / f"{directory.name}.work"
    upper.mkdir()
    scratch.mkdir()
    kernel.mount("overlay", directory, "overlay",
                 f"lowerdir={directory},upperdir={upper},workdir={scratch}")


def _add_users() -> None:
    with open("/etc/passwd", "a") as passwd, open("/etc/group", "a") as group:
        for name, number in USERS.items():
            passwd.write(f"{name}:x:{number}:{number}::{PRIVATE / name}:/bin/sh\n")
            group.write(f"{name}:x:{number}:\n")
            for directory in (PRIVATE / name, Path(f"/run/user/{number}")):
                directory.parent.mkdir(exist_ok=True)
                directory.mkdir(mode=0o700, exist_ok=True)
                os.chown(directory, number, number)


def forget_defaults() -> None:
    """Remove the default config, key and state, which one test must not leave for the next."""
    homes = [PRIVATE / name for name in ("root", *USERS)]
    for directory in [Path("/etc/plaitfs"), Path("/var/lib/plaitfs"),
                      *(entry for home in homes for entry in home.glob(".*"))]:
        shutil.rmtree(directory, ignore_errors=True)


def add_release(build: Path) -> None:
    """Copy an earlier release's programs, and its library if it has one, to RELEASE_BIN."""
    RELEASE_BIN.mkdir()
    for name in ("plaitfs", "plaitfsd"):
        shutil.copyfile(build / name, RELEASE_BIN / name)
        (RELEASE_BIN / name).chmod(0o755)
    for library in build.glob("libplaitfs.so.*"):
        shutil.copy(library, RELEASE_BIN)


def add_libraries(directory: Path) -> None:
    """Make programs prefer these libraries, even for a user who cannot reach the directory."""
    LIBRARIES.mkdir()
    kernel.mount(directory, LIBRARIES, None, flags=kernel.MS_BIND)
    os.environ["LD_LIBRARY_PATH"] = str(LIBRARIES)


def strict_nic(mode: str = "strict") -> dict[str, str]:
    """The environment that gives a program tests/system/strict_nic.c, which explains the modes."""
    return {"LD_PRELOAD": str(program("tests/system/strict_nic.so")), "PLAITFS_NIC": mode}


def python_package() -> Path:
    """A directory for PYTHONPATH, which has the Python package and which every user can read."""
    top = PRIVATE / "python"
    if not top.exists():
        shutil.copytree(SOURCE / "python/plaitfs", top / "plaitfs")
        (top / "plaitfs/_library.so").symlink_to(BIN / "libplaitfs.so.1")
    return top


def program(name: str) -> Path:
    """A copy of the program BUILD/name that every user can run."""
    copy = BIN / Path(name).name
    if not copy.exists():
        shutil.copyfile(BUILD / name, copy)
        copy.chmod(0o755)
    return copy
