"""top, metrics, clients and evict."""

import errno
import fcntl
import json
import os
import re
import shutil

import pytest

from harness import USER, fails_with, opened, plaitfs, run, wait_until

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


def start_writer(lab, mount):
    os.chmod(mount.server.directory, 0o777)
    return lab.spawn(["/usr/bin/python3", "-c", f"""if 1:
        import os, time
        fd = os.open("{mount}/load", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
        while os.pwrite(fd, bytes(65536), 0): time.sleep(0.002)"""], user=USER)


class Terminal:
    """A shell in tmux, at 80x24."""

    def __init__(self, lab):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", lab.path / "tmux"]
        run([*self.tmux, "new-session", "-d", "-x", 80, "-y", 24, "sh"])

    def type(self, *keys):
        run([*self.tmux, "send-keys", *keys])

    def wait_for(self, pattern):
        def matches():
            self.screen = run([*self.tmux, "capture-pane", "-p"]).stdout
            return re.search(pattern, self.screen, re.M)
        try:
            return wait_until(matches, pattern)
        except AssertionError:
            print(self.screen)
            raise


@pytest.fixture
def terminal(lab):
    terminal = Terminal(lab)
    yield terminal
    run([*terminal.tmux, "kill-server"])


@needs_tmux
def test_top_shows_traffic_move_and_calls_hang(lab, server, rails, terminal):
    mount = lab.mount(server, policy="round-robin")
    start_writer(lab, mount)
    terminal.type("plaitfs top -i 100ms", "Enter")
    busy = r" +connected +0 B +[\d.]+ [KM]iB +[▁-█ ]*[▁-█]{3}$"
    terminal.wait_for(f"^{server.url(0)}{busy}\n{server.url(1)}{busy}")
    terminal.wait_for(r"^python3 \d+ .*iB +alice ")
    terminal.wait_for(r"^write +[\d.]+ +[\d.]+ [um]s +[\d.]+ [um]s +0$")
    rails[0].cut()
    terminal.wait_for(f"^{server.url(0)} .* 0 B +0 B[▁-█ ]*\n{server.url(1)}{busy}")
    server.pause()
    terminal.wait_for(r"^(write|fsync) +[\d.]+ m?s +python3 \d+ +alice +load$")
    assert terminal.screen.startswith(server.source) and len(terminal.screen.splitlines()) == 24
    server.resume()
    terminal.type("q")
    terminal.wait_for(r"plaitfs top -i 100ms\n. *$")
    terminal.type("echo $?$?", "Enter")
    terminal.wait_for(r"echo \$\?\$\?\n00$")


def test_top_prints_a_line_for_each_interval_without_a_terminal(lab, mount):
    writer = start_writer(lab, mount)
    lines = plaitfs("top", mount, "-n", 3, "-i", "20ms").stdout.splitlines()
    assert len(lines) == 3
    assert all(re.match(rf"\S+ {mount}: \S+ ops/s.*tcp://.* connected", line) for line in lines)

    def sample():
        rates = json.loads(plaitfs("top", "--json", "-n", 1, "-i", "100ms").stdout)
        return rates if sum(path["written_bytes_per_s"] for path in rates["paths"]) else None
    assert wait_until(sample)["processes"][0]["pid"] == writer.pid


def test_top_ends_when_its_mount_is_unmounted(mount):
    result = run(f"plaitfs top -i 50ms | (read -r; plaitfs umount {mount}; cat)", check=False)
    assert result.stderr == f"plaitfs: {mount}: it has been unmounted\n"


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_metrics_count_what_happened_and_satisfy_promtool(lab, server):
    mount, odd = lab.mount(server), lab.directory() / 'a"b\\c\n\udcff'
    odd.mkdir()
    other = lab.server()
    plaitfs("mount", other.source, odd, "-o", f"path={other.url()},key_file={other.key_file}")
    for number in range(3):
        (mount / str(number)).mkdir()
    (mount / "file").write_bytes(b"x" * 5000)
    plaitfs("metrics", "--output", lab.path / "plaitfs.prom")
    text = (lab.path / "plaitfs.prom").read_text()
    run(["promtool", "check", "metrics"], input=text)

    def total(name, label=""):
        return sum(map(float, re.findall(f"^{name}{{.*{label}.*}} (.*)", text, re.M)))
    assert total("plaitfs_up") == total("plaitfsd_up") == 2
    assert total("plaitfs_path_written_bytes_total") == 5000
    for side in ("plaitfs", "plaitfsd"):
        assert total(f"{side}_requests_total", 'op="mkdir"') == 3
        assert total(f"{side}_request_duration_seconds_bucket", r'op="mkdir",le="\+Inf"') == 3
        assert 0 < total(f"{side}_request_duration_seconds_sum", 'op="mkdir"') < 60
    assert "plaitfsd" not in plaitfs("metrics", mount).stdout


def test_clients_of_every_server_are_listed_with_their_locks(lab, server, mount):
    other = lab.mount(lab.server())
    with opened(mount / "held\033[2J") as fd:
        os.write(fd, b"x" * 3000)
        fcntl.lockf(fd, fcntl.LOCK_EX, 20, 10)
        clients = {client["id"]: client for client in
                   json.loads(plaitfs("clients", "--json").stdout)}
        text = plaitfs("clients").stdout
    assert clients.keys() == {mount.status()["session"], other.status()["session"]}
    client = clients[mount.status()["session"]]
    assert (client["written_bytes"], client["open_files"], client["locks"]) == (3000, 1, 1)
    assert {path["remote"] for path in client["paths"]} == {r.client_address for r in lab.rails}
    assert re.search(r"^posix +write +10 +20 +\S*held\\x1b\[2J$", text, re.M)


def test_evict_frees_the_locks_of_exactly_one_client(lab, server, rails):
    holder, other = lab.mount(server), lab.mount(server)
    for name, cause in [(rails[0].client_address, "2 clients"), ("nobody", "no client")]:
        result = plaitfs("evict", name, check=False)
        assert result.returncode == 1 and cause in result.stderr
    held = os.open(holder / "file", os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(held, fcntl.LOCK_EX)
        plaitfs("evict", holder.status()["session"][:8])
        with opened(other / "file") as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
        with fails_with(errno.EIO):
            os.write(held, b"late")
            os.fsync(held)
    finally:
        try:
            os.close(held)
        except OSError:
            pass  # It may report the lost lock again.
    assert (holder / "file").read_bytes() == b""


def test_banned_client_is_told_so(mount):
    plaitfs("evict", "--ban", mount.status()["session"])
    wait_until(lambda: all("evict" in path["reason"] for path in mount.paths()), "the refusal")
    assert json.loads(plaitfs("clients", "--json").stdout) == []


def test_clients_says_when_no_server_runs():
    result = plaitfs("clients", check=False)
    assert result.returncode == 1 and "no plaitfsd is running" in result.stderr
