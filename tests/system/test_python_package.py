"""The Python package, on a mount and off it, and the ways to install it and the C library."""

import array
import errno
import importlib
import itertools
import multiprocessing
import re
import shutil
import sys
import zlib

import pytest

import sharing
from harness import (BIN, BUILD, SOURCE, USER, assert_same, fails_with, noise, run, sandbox,
                     wait_until)
from harness.program import Program
from sharing import Background, on_each, paused, requests_for

pair_lab, pair = sharing.pair_lab, sharing.pair
MIB = 1 << 20


@pytest.fixture(scope="module")
def plaitfs():
    sys.path.insert(0, str(sandbox.python_package()))
    yield importlib.import_module("plaitfs")
    sys.path.pop(0)


def make_files(top, sizes):
    files = {f"{number % 3}/é {number}": noise(size, number) for number, size in enumerate(sizes)}
    for name, data in files.items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_bytes(data)
    return files


on_and_off = pytest.mark.parametrize("side", ["a", "stored"], ids=["mount", "local disk"])


@pytest.mark.also_in_guest
def test_small_files_take_one_request_each(plaitfs, pair):
    def read():
        assert list(plaitfs.read_files(pair.a, files)) == list(files.values())

    files = make_files(pair.stored, range(0, 10_000, 100))
    assert plaitfs.uses_ring(pair.a) and not plaitfs.uses_ring(pair.stored)
    sent = requests_for(pair.mount_a, read)
    assert sent["read_file"] == len(files) and not sent["open"]


@on_and_off
def test_files_of_any_size_and_path_come_in_order(plaitfs, pair, side):
    files = make_files(pair.stored, [0, 65535, 65536, 7, *[300_000] * 99, 9 * MIB, 1, 3 * MIB, 5])
    (pair.stored / "link").symlink_to("0/é 3")
    top = getattr(pair, side)
    names = [*files, "link", "1/../link", top / "link", b"link"]
    for found, wanted in zip(plaitfs.read_files(top, iter(names)),
                             [*files.values(), *[files["0/é 3"]] * 4], strict=True):
        assert_same(found, wanted)


@on_and_off
def test_error_comes_in_its_turn(plaitfs, pair, side):
    def broken():
        yield "good"
        raise KeyError

    (pair.stored / "good").write_text("text")
    top = getattr(pair, side)
    for names, error in [(["good", "missing"], FileNotFoundError),
                         (["good", "."], IsADirectoryError), (["good", "good\0"], ValueError),
                         (["good", 5], TypeError), (broken(), KeyError)]:
        contents = plaitfs.read_files(top, names)
        assert next(contents) == b"text"
        with pytest.raises(error):
            next(contents)
    with pytest.raises(TypeError):
        next(plaitfs.read_files(top, "good"))
    with fails_with(errno.ENOENT):
        next(plaitfs.read_files(top / "missing", ["good"]))


@pytest.mark.parametrize("side", [pytest.param("a", marks=pytest.mark.also_in_guest), "stored"])
def test_read_into_fills_any_buffer(plaitfs, pair, side):
    size = 2 * MIB + 5 if sandbox.IN_GUEST else 40 * MIB + 5
    data, path = noise(size), getattr(pair, side) / "file"
    (pair.stored / "file").write_bytes(data)
    before = pair.mount_a.status()["ring_read_bytes"]
    for buffer, offset in [(bytearray(size + MIB), 0), (array.array("d", [0] * 999), 13),
                           (memoryview(bytearray(24)).cast("i", (2, 3)), size - 5),
                           (bytearray(), 0), (bytearray(9), size + 1)]:
        wanted = data[offset:][:memoryview(buffer).nbytes]
        assert plaitfs.read_into(path, buffer, offset) == len(wanted)
        assert_same(bytes(buffer)[:len(wanted)], wanted)
    assert (pair.mount_a.status()["ring_read_bytes"] > before + size) == (side == "a")
    for buffer in (bytes(9), memoryview(bytearray(9))[::2]):
        with pytest.raises(TypeError):
            plaitfs.read_into(path, buffer)


@on_and_off
def test_pass_stays_in_its_directory_when_that_is_swapped(plaitfs, pair, side):
    top = getattr(pair, side)
    for name in ("old", "new"):
        (top / name).mkdir()
        (top / name / "file").write_text(name)
        (top / name / "link").symlink_to("file")
    contents = plaitfs.read_files(top / "old", ["file", "link"] * 100)
    assert next(contents) == b"old"
    (top / "old").rename(top / "older")
    (top / "new").rename(top / "old")
    assert set(contents) == {b"old"}


def test_error_of_the_names_outlasts_the_ring(plaitfs, pair):
    def broken():
        yield from ["good"] * 3
        raise KeyError

    def child(pause):
        with pytest.raises(KeyError):
            list(contents)

    (pair.stored / "good").write_text("text")
    contents = plaitfs.read_files(pair.a, broken())
    next(contents)
    with Program(child) as program:
        program.wait()


def test_other_threads_run_while_one_waits(plaitfs, pair):
    files = make_files(pair.stored, [100] * 200)
    contents = plaitfs.read_files(pair.a, files)
    first = next(contents)
    with paused(pair.server):
        rest = Background(list, contents)
        wait_until(lambda: pair.mount_a.status()["running"], "the reads")
    assert [first, *rest.result()] == list(files.values())
    assert on_each(range(8), lambda *_: list(plaitfs.read_files(pair.a, files))) == [
        list(files.values())] * 8


def test_forked_workers_have_their_own_rings_and_can_finish_a_parents_pass(plaitfs, pair):
    def worker():
        assert list(begun) == wanted[1:]
        assert list(plaitfs.read_files(pair.a, files)) == wanted and plaitfs.uses_ring(pair.a)

    files = make_files(pair.stored, range(300))
    wanted, begun = list(files.values()), plaitfs.read_files(pair.a, list(files))
    assert next(begun) == wanted[0] and plaitfs.uses_ring(pair.a)
    workers = [multiprocessing.get_context("fork").Process(target=worker) for _ in range(3)]
    for process in workers:
        process.start()
    assert list(begun) == wanted[1:]
    for process in workers:
        process.join()
        assert process.exitcode == 0


def test_abandoned_passes_and_a_new_mount_do_no_harm(plaitfs, server, mount):
    files = make_files(server.directory, range(1, 100))
    for _ in range(20):
        assert next(plaitfs.read_files(mount, itertools.cycle(files))) == noise(1)
    wait_until(lambda: mount.status()["rings"] <= 1, "their rings to go")
    assert plaitfs.uses_ring(mount)
    mount.remount()
    assert plaitfs.uses_ring(mount)


def check_examples(lab, pair, python, **options):
    (pair.stored / "samples").mkdir()
    files = make_files(pair.stored / "samples", range(0, 5000, 50))
    run([python, "-c", "import numpy as n; a = n.arange(6e5).reshape(600, -1);"
         "n.save('bias', n.float16(3)); n.save('rows', a); n.save('turned', a.T)"], cwd=pair.stored)
    examples = shutil.copytree(SOURCE / "examples", lab.directory() / "examples")
    total = sum(map(zlib.crc32, files.values()))
    for top, way in [(pair.a, "the ring"), (pair.stored, "plain reads")]:
        assert run([python, examples / "data_loader.py", top / "samples"], user=USER,
                   **options).stdout == f"100 samples by {way}, checksum {total}\n"
    assert run([python, examples / "load_checkpoint.py", pair.a], user=USER, **options).stdout == (
        "bias: float16 (), sum 3\nrows: float64 (600, 1000), sum 1.8e+11\n"
        "turned: float64 (1000, 600), sum 1.8e+11\n")
    return examples


@pytest.mark.only_with("--installs")
@pytest.mark.parametrize("source", ["checkout", "wheel", "git"])
def test_examples_run_after_pip_install(pair_lab, pair, source):
    home = pair_lab.directory()
    checkout, python = home / "checkout", home / "venv/bin/python"
    shutil.copytree(SOURCE, checkout, ignore=shutil.ignore_patterns(".git", "build*", "*.cache"))
    run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", home / "venv"])
    pip, offline = [python, "-m", "pip"], ["--no-index", "--no-build-isolation"]
    if source == "wheel":
        run([*pip, "wheel", *offline, "--wheel-dir", home, checkout])
    if source == "git":
        run("git init -q; git add -A; git -c user.name=a -c user.email=a@example.org commit -qm a",
            cwd=checkout)
    run([*pip, "install", *offline, {"checkout": checkout, "git": f"git+file://{checkout}",
                                     "wheel": next(home.glob("*.whl"), None)}[source]])
    shutil.rmtree(checkout)
    assert next(home.glob("venv/lib/*/site-packages/plaitfs/py.typed"))
    check_examples(pair_lab, pair, python)


@pytest.mark.only_with("--installs")
def test_examples_run_after_make_install(pair_lab, pair):
    prefix = pair_lab.directory()
    (BUILD / "plaitfs.pc").unlink(missing_ok=True)
    run(["make", "-s", "-C", BUILD, "install", f"prefix={prefix}", f"mounthelperdir={prefix}"])
    (BUILD / "plaitfs.pc").unlink()
    env = {"PYTHONPATH": str(next(prefix.glob("lib/python*/*-packages"))),
           "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    examples = check_examples(pair_lab, pair, sys.executable, env=env)
    run("cc -Wall -Werror cat_files.c $(pkg-config --cflags --libs plaitfs)", cwd=examples, env=env)
    for name in ("one", "two"):
        (pair.stored / name).write_text(name)
    assert run([examples / "a.out", pair.a, "two", "one"], user=USER,
               env={"LD_LIBRARY_PATH": f"{prefix}/lib"}).stdout == "twoone"


def test_library_needs_libc_alone_and_exports_its_header_under_a_version():
    shown = run(["objdump", "-pT", BIN / "libplaitfs.so.1"]).stdout
    assert re.findall(r"(?:NEEDED|SONAME) +(\S+)", shown) == ["libc.so.6", "libplaitfs.so.1"]
    declared = re.findall(r"(plaitfs_\w+)\(", (SOURCE / "src/lib/plaitfs.h").read_text())
    assert sorted(re.findall(r"\.text\s+\w+\s+(\w+) +(\w+)", shown)) == [
        ("PLAITFS_1", name) for name in sorted(declared)]
    assert [name for name in declared
            if name not in (SOURCE / "man/plaitfs.3.scd").read_text().replace("\\", "")] == []
