"""Whole machines, each in a guest: a server that really reboots, and the packages under systemd."""

import errno
import fcntl
import os
import pwd
import shlex
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, fails_with, run, wait_until
from harness.program import Program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]
GUEST = ["env", f"XDG_CACHE_HOME={pwd.getpwuid(0).pw_dir}/.cache", SOURCE / "scripts/guest"]


class Machine:
    """A server in a guest. The guest powers off without syncing anything."""

    def __init__(self, lab):
        self.lab, self.shared = lab, lab.directory()
        self.server = lab.server(start=False)
        self.server.listen = [f"tcp://127.0.0.1:{self.server.port}"]
        self.guest = None

    def boot(self):
        script = f"""
            [ -d /run/disk/export ] || {{ mkdir /run/disk/export; sync; }}
            {BUILD}/plaitfsd --listen tcp://0.0.0.0:{self.server.port} --no-root-squash \\
                --key-file {self.server.key_file} --state-dir /run/disk/state /run/disk/export &
            until rm {self.shared}/stop 2>/dev/null; do sleep 0.5; done
            kill $!; wait $!"""
        self.guest = self.lab.spawn([*GUEST, "-w", self.shared, "-d", self.lab.path / "disk",
                                     "-p", self.server.port, "sh", "-c", script])
        self.guest.wait_for_log("storage engine", 300)

    def shut_down(self):
        (self.shared / "stop").touch()
        assert self.guest.wait(120) == 0, self.guest.log


def test_planned_reboot_loses_nothing_and_a_power_cut_is_reported(lab):
    def work(pause):
        log = os.open(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        fcntl.flock(log, fcntl.LOCK_EX)
        os.write(log, b"1\n")
        pause()
        os.write(log, b"2\n")
        os.fsync(log)
        os.write(log, b"3\n")
        pause()
        with fails_with(errno.EIO):
            os.fsync(log)
    machine = Machine(lab)
    machine.boot()
    mount = lab.mount(machine.server, cache="none")
    with Program(work) as program:
        program.wait()
        machine.shut_down()
        machine.boot()
        program.finish(60)
        assert (mount / "log").read_text() == "1\n2\n3\n"
        assert run(["flock", "-n", mount / "log", "true"], check=False).returncode == 1
        machine.guest.kill()
        machine.boot()
        wait_until(lambda: "rebooted" in mount.log, "the power cut to be noticed", 60)
        program.finish(60)
    assert (mount / "log").read_text().startswith("1\n2\n")


def test_packages_under_systemd(lab):
    tree, packages = lab.path / "plaitfs", lab.path
    run(f"git -c safe.directory='*' clone -q {shlex.quote(str(SOURCE))} {tree}; cd {tree}; "
        "DEB_BUILD_OPTIONS='nocheck noopt' dpkg-buildpackage -b -uc; cd ..; "
        "mv plaitfs_*.deb old.deb; dpkg-deb -R old.deb new; "
        "sed -i 's/^Version: .*/&.1/' new/DEBIAN/control; dpkg-deb -b new new.deb", timeout=600)
    result = run([*GUEST, Path(__file__).with_name("under_systemd"), packages], timeout=900)
    assert "every step passed" in result.stdout
