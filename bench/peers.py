"""The file systems that are compared, each with its default settings.

Each function serves the directory `store`, and returns the command that mounts it on the directory
named after it.
"""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, IN_GUEST, TRANSPORT, Lab, kernel, run, wait_until

# On the host it is put on the loopback device, since some peers refuse a 127 address.
HOST = "198.18.0.1" if IN_GUEST else "198.18.9.1"


def until_it_works(command: str) -> None:
    """Run a command again while the server behind it is still starting."""
    try:
        wait_until(lambda: subprocess.run(command, shell=True, stdin=subprocess.DEVNULL,
                                          stdout=subprocess.DEVNULL,
                                          stderr=subprocess.DEVNULL).returncode == 0, timeout=60)
    except AssertionError:
        run(command)  # Once more, to show why it fails.


def local(lab: Lab, store: Path) -> str:
    return f"mount --bind {store}"


def floor(lab: Lab, store: Path) -> str:
    """FUSE alone: see floor.c. It stays mounted, and remounting empties the kernel's cache."""
    lab.spawn([BUILD / "bench/floor", store])
    until_it_works(f"mountpoint {store}")
    read_ahead = Path(f"/sys/class/bdi/0:{os.minor(store.stat().st_dev)}/read_ahead_kb")
    if os.access(read_ahead, os.W_OK):
        read_ahead.write_text("4096")
    return f"mount --internal-only -o remount {store} && mount --bind {store}"


def plaitfs(lab: Lab, store: Path, options: str = "cache=auto") -> str:
    url = f"{TRANSPORT}://{HOST}:{7000 + len(lab.servers)}"
    server = lab.server(directory=store, listen=[url])
    return f"plaitfs mount -o {options},path={url},key_file={server.key_file} {HOST}:/"


def loose(lab: Lab, store: Path) -> str:
    return plaitfs(lab, store, "cache=loose")


def encrypted(lab: Lab, store: Path) -> str:
    return plaitfs(lab, store, "encrypt=yes")


def sshfs(lab: Lab, store: Path) -> str:
    """Without ssh's encryption."""
    lab.spawn(["socat", "-b", 1 << 20, f"TCP-LISTEN:2222,bind={HOST},nodelay,reuseaddr,fork",
               "EXEC:/usr/lib/openssh/sftp-server,nofork"])
    return f"sshfs -o directport=2222,allow_other {HOST}:{store}"


def ssh(lab: Lab, store: Path) -> str:
    """sshfs through a real ssh and sshd, with the cipher that they choose."""
    home, port = lab.directory(), 2223
    run(f"ssh-keygen -q -t ed25519 -N '' -f {home}/key; mkdir -p /run/sshd")
    (home / "config").write_text(
        f"ListenAddress {HOST}:{port}\nHostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\n"
        "StrictModes no\nPidFile none\nSubsystem sftp /usr/lib/openssh/sftp-server\n")
    (home / "hosts").write_text(f"[{HOST}]:{port} {(home / 'key.pub').read_text()}")
    lab.spawn(["/usr/sbin/sshd", "-D", "-e", "-f", home / "config"])
    return (f"sshfs -p {port} -F /dev/null -o allow_other,BatchMode=yes,IdentityFile={home}/key,"
            f"UserKnownHostsFile={home}/hosts {HOST}:{store}")


def glusterfs(lab: Lab, store: Path) -> str:
    for state in ("/var/lib/glusterd", "/var/log/glusterfs"):
        os.makedirs(state, exist_ok=True)
        kernel.mount("state", state, "tmpfs")
    os.makedirs("/run/gluster", exist_ok=True)
    lab.spawn(["glusterd", "--no-daemon"])
    until_it_works(f"gluster --mode=script volume create bench {HOST}:{store} force")
    run("gluster --mode=script volume start bench")
    return f"mount -t glusterfs {HOST}:/bench"


def moosefs(lab: Lab, store: Path) -> str:
    def start(program: str, home: Path, **settings: object) -> None:
        settings.update(DATA_PATH=home, WORKING_USER="root", WORKING_GROUP="root")
        (home / "config").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        lab.spawn([program, "-f", "-c", home / "config"])
    master, chunks = lab.directory(), lab.directory()
    (master / "metadata.mfs").write_text("MFSM NEW")
    (master / "exports").write_text("* / rw,alldirs,maproot=0,mingoal=1\n")
    (chunks / "disks").write_text(f"{store}\n")
    start("mfsmaster", master, EXPORTS_FILENAME=master / "exports")
    start("mfschunkserver", chunks, MASTER_HOST=HOST, HDD_CONF_FILENAME=chunks / "disks")
    time.sleep(12)  # Writes stall until the chunk server has registered, which nothing announces.
    return f"mfsmount -H {HOST}"


def nfs(lab: Lab, store: Path) -> str:
    """NFS 4.2 over RDMA. Exported async: like the rest, it answers from the server's page cache."""
    assert IN_GUEST, "nfs starts a kernel server, so it runs only with --rdma"
    run(f"""modprobe -a nfsd nfsv4 rpcrdma
            mount -t tmpfs state /var/lib/nfs
            cd /var/lib/nfs; mkdir rpc_pipefs v4recovery; touch etab
            mount -t nfsd nfsd /proc/fs/nfsd
            echo 10 >/proc/fs/nfsd/nfsv4gracetime
            exportfs -i -o rw,async,fsid=0,insecure,no_root_squash,no_subtree_check '*:{store}'""")
    lab.spawn(["rpc.mountd", "--foreground", "--no-nfs-version", 3])
    run("rpc.nfsd --no-nfs-version 3 --rdma=20049 8")
    return f"mount -t nfs4 -o vers=4.2,proto=rdma,port=20049 {HOST}:/"


class System(NamedTuple):
    serve: Callable[[Lab, Path], str]
    programs: list[str]
    is_peer: bool = True


SYSTEMS = {
    "local": System(local, [], is_peer=False),
    "floor": System(floor, [], is_peer=False),
    "sshfs": System(sshfs, ["sshfs", "socat", "/usr/lib/openssh/sftp-server"]),
    "ssh": System(ssh, ["sshfs", "/usr/sbin/sshd"]),
    "glusterfs": System(glusterfs, ["glusterd", "gluster", "mount.glusterfs"]),
    "moosefs": System(moosefs, ["mfsmaster", "mfschunkserver", "mfsmount"]),
    "nfs": System(nfs, ["rpc.nfsd", "mount.nfs4"]),
    "plaitfs": System(plaitfs, [], is_peer=False),
    "loose": System(loose, [], is_peer=False),
    "encrypted": System(encrypted, [], is_peer=False),
}
DEFAULT = ["nfs", "plaitfs"] if IN_GUEST else ["sshfs", "glusterfs", "moosefs", "plaitfs"]
