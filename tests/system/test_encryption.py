"""Encryption, as users set it and as the network sees it."""

import contextlib
import json
import os
import socket
import struct
import threading

import pytest

from harness import USER, assert_same, noise, plaitfs, run, wait_until
from harness.load import Load
from harness.ring import Ring
from sharing import give_to_user

CIPHER = "AES-256-GCM"
ETH_P_ALL, SO_RCVBUFFORCE, SOL_PACKET, PACKET_STATISTICS = 3, 33, 263, 6


def ciphers(mount):
    return [path["cipher"] for path in mount.paths()]


def wait_for_cipher(mount, cipher):
    wait_until(lambda: all((path["state"], path["cipher"]) == ("connected", cipher)
                           for path in mount.paths()), f"paths with the cipher '{cipher}'")


@contextlib.contextmanager
def captured(rail):
    """The bytes of every packet on the test's own cable, complete after the block."""
    packets = bytearray()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        tap.bind((rail.links["server"], ETH_P_ALL))
        yield packets
        with contextlib.suppress(BlockingIOError):
            while True:
                packets += tap.recv(1 << 17, socket.MSG_DONTWAIT)
        assert struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1] == 0


@pytest.mark.also_in_guest
def test_packets_show_names_and_contents_only_without_encryption(lab, rails):
    secrets = {kind: f"secret-{kind}".encode() for kind in
               ("name", "small", "written", "read", "notice", "link", "ring-in", "ring-out")}

    def visible(top):
        stored, mounted = server.directory / top, mount / top
        stored.mkdir()
        (stored / "large").write_bytes(secrets["read"] * 9000)
        (stored / "ring").write_bytes(secrets["ring-in"] * 3000)
        with captured(rails[0]) as packets:
            (mounted / secrets["name"].decode()).write_bytes(secrets["small"])
            (mounted / "written").write_bytes(secrets["written"] * 9000)
            (mounted / "link").symlink_to(secrets["link"].decode())
            assert_same((mounted / "large").read_bytes(), secrets["read"] * 9000)
            with Ring(mounted) as ring:
                file = ring.attach(mounted / "ring", os.O_RDWR)
                assert_same(ring.pread(file, 65536), secrets["ring-in"] * 3000)
                ring.pwrite(file, secrets["ring-out"] * 3000)
            heard = mount.status()["notices"]
            (stored / secrets["notice"].decode()).touch()
            wait_until(lambda: mount.status()["notices"] > heard, "the notice")
        assert_same((stored / "written").read_bytes(), secrets["written"] * 9000)
        assert_same((stored / "ring").read_bytes(), secrets["ring-out"] * 3000)
        return {kind for kind, text in secrets.items() if text in packets}
    server = lab.server(export={"encrypt": "no"})
    mount = lab.mount(server, paths=[server.url()])
    assert visible("before") == set(secrets)
    server.export["encrypt"] = "yes"
    server.reload()
    wait_for_cipher(mount, CIPHER)
    assert visible("after") == set()


@pytest.mark.parametrize("who", ["flag", "flag with a config", "export", "option", "client.conf"])
def test_one_setting_is_enough_and_each_command_shows_the_cipher(lab, who):
    server = lab.server(user=USER, args=["--encrypt"] if "flag" in who else [],
                        export={"flag with a config": {"encrypt": "no"},
                                "export": {"encrypt": "yes"}}.get(who))
    (lab.path / "client.conf").write_text("[defaults]\nencrypt = yes\n")
    args = {"option": ["-o", "encrypt"],
            "client.conf": ["-c", lab.path / "client.conf"]}.get(who, [])
    give_to_user(server.directory)
    mount = lab.mount(server, user=USER, args=args)
    run(["dd", "if=/dev/urandom", f"of={mount}/file", "bs=1M", "count=3"], user=USER)
    run(["dd", f"if={mount}/file", f"of={mount}/copy", "bs=1M", "iflag=direct"], user=USER)
    run(["cmp", server.directory / "file", server.directory / "copy"])
    assert ciphers(mount) == [CIPHER] * 2
    client, = json.loads(plaitfs("clients", "--json", user=USER).stdout)
    assert [path["cipher"] for path in client["paths"]] == [CIPHER] * 2
    for command in (["status"], ["clients"],
                    ["doctor", mount.source, "-o", ",".join(mount.options), *args]):
        assert plaitfs(*command, user=USER, check=False).stdout.count(CIPHER) == 2


def test_access_rules_differ_and_inherit_from_their_export(lab):
    keys = {name: lab.path / name for name in ("trusted", "other")}
    for key in keys.values():
        plaitfs("keygen", key)
    server = lab.server(config=f"""[server]\n{{listen}}state_dir = {{state_dir}}
        [export data]\ndirectory = {{directory}}\nkey_file = {{key_file}}\nencrypt = yes
        [access fabric]\nexport = data\nkey_file = {{key_file}}\nclients = 198.18.1.2\nencrypt = no
        [access trusted]\nexport = data\nkey_file = {keys['trusted']}\nencrypt = no
        [access other]\nexport = data\nkey_file = {keys['other']}\n""")
    assert ciphers(lab.mount(server)) == [CIPHER, ""]
    assert ciphers(lab.mount(server, key_file=keys["other"])) == [CIPHER] * 2
    plain = lab.mount(server, key_file=keys["trusted"])
    assert ciphers(plain) == [""] * 2 and "CIPHER" not in plaitfs("status", plain).stdout
    plain.set(f"key_file={keys['other']}")
    wait_for_cipher(plain, CIPHER)


def test_load_outlives_reloads_cuts_restarts_a_new_key_and_an_upgrade(lab, rails):
    server = lab.server(export={"encrypt": "no"})
    mount = lab.mount(server, heartbeat="50ms", path_timeout="200ms")
    new_key = lab.path / "new.key"
    plaitfs("keygen", new_key)

    def reload(**changes):
        server.export.update(changes)
        server.reload()

    def change_key():
        reloads = server.log.count("reloaded")
        reload(key_file=[server.key_file, new_key])
        wait_until(lambda: server.log.count("reloaded") > reloads, "the reload")
        mount.set(f"key_file={new_key}")

    def cut():
        rails[0].cut()
        mount.wait_for_states("reconnecting", "connected")
        load.advance(2)
        rails[0].mend()
    with Load(mount) as load:
        for event in (lambda: reload(encrypt="yes"), cut, server.restart, change_key,
                      lambda: plaitfs("upgrade", mount)):
            load.advance(2)
            event()
            wait_for_cipher(mount, CIPHER)
        reload(encrypt="no")
        wait_for_cipher(mount, "")
        load.advance(2)


def test_mount_still_insists_after_an_upgrade(lab, server):
    mount = lab.mount(server, encrypt="yes")
    plaitfs("upgrade", mount)
    wait_for_cipher(mount, CIPHER)


def test_mount_that_insists_tries_a_new_key_encrypted_too(lab, rails, server):
    mount = lab.mount(server, encrypt="yes", paths=[server.url()])
    with captured(rails[0]) as packets:
        mount.set(f"key_file={server.key_file}")
        wait_for_cipher(mount, CIPHER)
    assert packets and server.url().encode() not in packets


def test_connection_ends_when_its_key_is_removed_though_its_session_has_another(lab, rails):
    new_key = lab.path / "new.key"
    plaitfs("keygen", new_key)
    server = lab.server(start=False)
    server.export["key_file"] = [server.key_file, new_key]
    server.start()
    mount = lab.mount(server, heartbeat="15s", path_timeout="120s", paths=server.listen[::-1])

    def paths():
        return len(json.loads(plaitfs("clients", "--json").stdout)[0]["paths"])
    rails[0].cut()
    mount.set(f"key_file={new_key}")
    mount.wait_for_states("connected", "reconnecting")
    assert paths() == 2
    server.export["key_file"] = new_key
    server.reload()
    wait_until(lambda: paths() == 1, "the connection under the old key to end", 3)


@contextlib.contextmanager
def faulty_switch(server, towards):
    """A relay to the server's first rail, which flips one bit after 300,000 bytes."""
    def carry(source, sink, is_faulty):
        with contextlib.suppress(OSError):
            while data := bytearray(source.recv(65536)):
                if is_faulty:
                    if 0 <= countdown[0] < len(data):
                        data[countdown[0]] ^= 1
                    countdown[0] -= len(data)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("198.18.0.1", server.port))
                for flow in ((near, far, towards == "server"), (far, near, towards == "client")):
                    threading.Thread(target=carry, args=flow, daemon=True).start()
    countdown = [300_000]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("towards", ["server", "client"])
def test_flipped_bit_is_counted_and_logged_and_changes_no_data(lab, towards):
    server = lab.server(args=["--encrypt"])
    (server.directory / "old").write_bytes(noise(1 << 20))
    with faulty_switch(server, towards) as url:
        mount = lab.mount(server, paths=[url])
        assert_same((mount / "old").read_bytes(), noise(1 << 20))
        (mount / "new").write_bytes(noise(1 << 20))
        assert_same((server.directory / "new").read_bytes(), noise(1 << 20))
        metrics = json.loads(plaitfs("metrics", "--json").stdout)
        assert [metrics[f"{name}_integrity_errors_total"]["samples"][0]["value"] for name in
                ("plaitfsd", "plaitfs_path")] == [towards == "server", towards == "client"]
        assert "changed on its way" in (server if towards == "server" else mount).log
        assert ("changed on its way" in plaitfs("status").stdout) == (towards == "client")
        mount.unmount()
