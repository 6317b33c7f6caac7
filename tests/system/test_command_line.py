"""Help, mistakes, keys and the manual: what needs no mount."""

import os
import re
import shutil

import pytest

from harness import BUILD, SOURCE, USER, plaitfs, run

COMMANDS = ("keygen mount umount status top quota exports path set doctor clients evict metrics "
            "bench upgrade").split()
PROGRAMS = {**{f"plaitfs {name}": "plaitfs.1" for name in COMMANDS},
            "plaitfsd": "plaitfsd.8", "mount.plaitfs": "mount.plaitfs.8"}


def manual(page):
    return (SOURCE / "man" / f"{page}.scd").read_text().replace("\\", "")


def keys_in(source):
    text = (SOURCE / source).read_text()
    return re.findall(r'(?:\{|ON\(|OFF\(|ELSEWHERE\()"(\w+)"(?:, \w|\))', text)


def test_help_lists_every_command():
    assert re.findall(r"^  (\w+) +[A-Z]", plaitfs("--help").stdout, re.M) == COMMANDS


@pytest.mark.parametrize("program", PROGRAMS)
def test_help_has_an_example_and_the_manual_has_every_flag(program):
    shown = run([*program.split(), "--help"]).stdout
    assert "\nExample:\n" in shown
    assert re.fullmatch(r"plaitfsd? \d+\.\d+\.\d+\n", run([*program.split(), "--version"]).stdout)
    parts = manual(PROGRAMS[program]).split("\n## ")
    text = "".join(part for part in parts if " " not in program or part is parts[0]
                   or part.startswith(program))
    assert program in text
    for flags in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", shown, re.M):
        assert all(f"*{flag}*" in text for flag in flags if flag), flags


@pytest.mark.parametrize("source, page, sample", [
    ("src/server/config/file.c", "plaitfs-server.conf.5", "anon_gid"),
    ("src/cli/options.c", "mount.plaitfs.8", "nolazytime")])
def test_manual_has_every_key(source, page, sample):
    keys = keys_in(source)
    assert sample in keys and "key_file" in keys
    assert [key for key in keys if not re.search(rf"\*{key}=?\*", manual(page))] == []


def test_manual_has_every_field_of_status(mount):
    status = mount.status()
    fields = [*status, *status["paths"][0], *status["ops"]["read"]]
    assert [field for field in fields if f"*{field}*" not in manual("plaitfs.1")] == []


@pytest.mark.parametrize("words, cause", [
    ("plaitfs stauts", "the nearest is 'status'"),
    ("plaitfs store:/data /mnt", "use plaitfs mount, or the type plaitfs"),
    ("plaitfs status --jsno", "the nearest is --json"),
    ("plaitfs status -x", "unknown option -x"),
    ("plaitfs status a b", "unexpected argument 'b'"),
    ("plaitfs mount store:/", "expected HOST:/EXPORT"),
    ("plaitfs mount store /mnt", "is not HOST:/EXPORT"),
    ("plaitfs mount store:/ /mnt -o", "-o needs a value"),
    ("plaitfs mount store:/ /mnt -o lane=2", "the nearest is 'lanes'"),
    ("plaitfs path ad /mnt tcp://store", "the nearest is 'add'"),
    ("plaitfs path add /mnt store", "bad URL"),
    ("plaitfs set /mnt lanes=2", "cannot set 'lanes'"),
    ("plaitfs top -i soon", "--interval must be a time"),
    ("plaitfsd --queue-depth 0 /srv", "from 1 to 1024"),
    ("plaitfsd --read-only", "need a directory"),
    ("plaitfsd -c /etc/x /srv", "not both")])
def test_mistake_gets_one_line_and_status_2(words, cause):
    result = run(words.split(), check=False)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["status", "umount", "top", "metrics"])
def test_directory_that_is_not_a_mount_is_named(lab, command):
    result = plaitfs(command, lab.path, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{lab.path} is not a plaitfs mount" in result.stderr


def test_lost_output_is_a_failure():
    assert "No space left" in run("! plaitfs --help >/dev/full").stderr


def test_keygen_makes_a_private_key_and_never_replaces_one(lab):
    key = lab.directory() / "new/key"
    run(f"umask 0; plaitfs keygen {key}; plaitfs keygen {key}2")
    text = key.read_text()
    assert re.fullmatch("[0-9a-f]{64}\n", text) and text != key.with_name("key2").read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    assert "exists" in plaitfs("keygen", key, check=False).stderr
    assert key.read_text() == text and sorted(os.listdir(key.parent)) == ["key", "key2"]


def test_key_that_others_can_read_is_refused_with_a_command_that_works(lab):
    key = lab.directory() / "my key"
    plaitfs("keygen", key)
    key.write_bytes(key.read_bytes().upper().replace(b"\n", b"\r\n"))
    key.chmod(0o640)
    check = ["plaitfsd", "--check", "--key-file", key, lab.path]
    refused = run(check, check=False)
    assert refused.returncode == 1
    run(refused.stderr.split("run: ")[1])
    run(check)
    key.write_text("secret\n")
    assert "is not a key" in run(check, check=False).stderr


def test_user_needs_no_options_and_no_runtime_directory(lab):
    server, point = lab.server(start=False, user=USER), lab.directory()
    os.chown(point, *USER[:2])
    server.env = {"XDG_RUNTIME_DIR": ""}
    server.start(["plaitfsd", server.directory])
    assert "/.config/plaitfs/key" in server.log
    run(f"unset XDG_RUNTIME_DIR; plaitfs mount localhost:/ {point}; touch {point}/file; "
        f"plaitfs clients | grep tcp; plaitfs status {point}; plaitfs umount {point}", user=USER)
    assert os.listdir(server.directory) == ["file"]


def test_check_changes_nothing_and_finds_a_missing_directory(lab):
    config = lab.directory() / "server.conf"
    config.write_text((SOURCE / "etc/server.conf").read_text().replace("/srv/data", "data"))
    result = run(["plaitfsd", "--check", "-c", config], check=False)
    assert result.returncode == 1 and f"{config.parent}/data" in result.stderr
    (config.parent / "data").mkdir()
    run(["plaitfsd", "--check", "-c", config])
    assert not os.path.exists("/etc/plaitfs") and not os.path.exists("/var/lib/plaitfs")


def test_samples_are_valid_with_every_line_uncommented(lab):
    for name in ("key", "visitors.key"):
        plaitfs("keygen", f"/etc/plaitfs/{name}")
    for name in ("server.conf", "client.conf"):
        text = re.sub(r"^#(?! )", "", (SOURCE / "etc" / name).read_text(), flags=re.M)
        text = text.replace("/srv/data", str(lab.path)).replace("store-ib", "127.0.0.1")
        with open(f"/etc/plaitfs/{name}", "w") as file:
            file.write(text)
    run(["plaitfsd", "--check"])
    assert "rdma://127.0.0.11" in run(["mount.plaitfs", "-fv", "store:/data", lab.path]).stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_understands_the_unit(lab):
    unit = lab.directory() / "plaitfsd.service"
    unit.write_text(re.sub(r"=\S+/plaitfsd\b", f"={shutil.which('plaitfsd')}",
                           (BUILD / "etc/plaitfsd.service").read_text()))
    assert "plaitfsd" not in run(["systemd-analyze", "verify", "--man=no", unit]).stderr


def complete(line):
    return run(f"""set +e; . /usr/share/bash-completion/bash_completion; . {BUILD}/etc/plaitfs
        COMP_LINE='{line}' COMP_POINT={len(line)}
        COMP_WORDS=({' '.join(repr(word) for word in re.findall('=|[^ =]+|(?<= )$', line))})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _$COMP_WORDS $COMP_WORDS; echo "${{COMPREPLY[@]}}" """).stdout.split()


@pytest.mark.skipif(not os.path.exists("/usr/share/bash-completion/bash_completion"),
                    reason="bash-completion is not installed")
def test_completion_offers_commands_flags_mounts_and_values(mount):
    assert complete("plaitfs s") == ["status", "set"]
    assert complete("plaitfs umount --l") == ["--lazy"]
    assert complete("plaitfsd --no") == ["--no-root-squash"]
    assert complete("plaitfs status ") == [str(mount)]
    assert complete(f"plaitfs set {mount} policy=r") == ["round-robin"]
    assert complete("plaitfs mount -o ro,la") == ["ro,lanes="]
    assert complete(f"plaitfs path remove {mount} ") == mount.urls
