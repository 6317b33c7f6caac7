"""Whole workloads, judged by the bytes they leave."""

import mmap
import os
import random
import tarfile

import pytest

from harness import IN_GUEST, assert_same, kernel, noise, opened, run

pytestmark = pytest.mark.also_in_guest

MIB = 1 << 20


def read(fd, offset, data):
    return os.pread(fd, len(data), offset)


def read_uncached(fd, offset, data):
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return read(fd, offset, data)


def write(fd, offset, data):
    os.pwrite(fd, data, offset)


def truncate(fd, offset, data):
    os.ftruncate(fd, offset)


def punch_hole(fd, offset, data):
    kernel.fallocate(fd, kernel.PUNCH_HOLE | kernel.KEEP_SIZE, offset, len(data))


def read_mapped(fd, offset, data):
    if os.fstat(fd).st_size > offset:
        with mmap.mmap(fd, 0) as mapped:
            return mapped[offset:offset + len(data)]


def write_mapped(fd, offset, data):
    if room := max(0, min(len(data), os.fstat(fd).st_size - offset)):
        with mmap.mmap(fd, 0) as mapped:
            mapped[offset:offset + room] = data[:room]


def reopen(fd, offset, data):
    with opened(f"/proc/self/fd/{fd}", os.O_RDWR) as again:
        os.dup2(again, fd, inheritable=False)


def size(fd, offset, data):
    return b"%d" % os.fstat(fd).st_size


STEPS = [read, read_uncached, write, write, write, truncate, punch_hole, read_mapped, write_mapped,
         reopen, size]


def compare_random_steps(tree, seed, count):
    chance = random.Random(seed)
    with opened(tree.mounted / "file") as remote, opened(tree.stored / "model") as local:
        for number in range(count):
            step, offset = chance.choice(STEPS), chance.randrange(MIB // 2)
            data = chance.randbytes(chance.randint(1, chance.choice([100, 9000, 150_000])))
            assert_same(step(remote, offset, data) or b"", step(local, offset, data) or b"",
                        f"seed {seed}, step {number}: {step.__name__} of {len(data)} at {offset}")
    for directory in (tree.stored, tree.mounted):
        assert_same((directory / "file").read_bytes(), (tree.stored / "model").read_bytes())


@pytest.mark.parametrize("seed", range(1 if IN_GUEST else 3))
def test_random_operations_match_a_local_file(tree, lanes, seed):
    compare_random_steps(tree, seed * 10 + lanes, 150 if IN_GUEST else 1500)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_many_random_operations_match_a_local_file(tree):
    compare_random_steps(tree, random.randrange(1 << 32), 200_000)


def test_fio_verifies_what_it_wrote(tree):
    report = run(["fio", f"--directory={tree.mounted}", f"--size={1 if IN_GUEST else 16}m",
                  "--thread", "--rw=randwrite", "--bsrange=4k-256k", "--verify=crc32c",
                  "--verify_fatal=1", "--verify_state_save=0", "--clocksource=clock_gettime",
                  "--name=buffered", "--ioengine=psync", "--name=mapped", "--ioengine=mmap",
                  "--name=direct", "--ioengine=libaio", "--iodepth=16", "--direct=1"]).stdout
    assert report.count("err= 0") == 3 and "READ:" in report


def test_source_tree_unpacks_compiles_and_runs(lab, tree):
    count = 1 if IN_GUEST else 12
    numbers = range(1, count + 1)
    sources = {f"lib/part{n}.c": f"int part{n}(void) {{ return {n}; }}\n" for n in numbers}
    sources["parts.h"] = "".join(f"int part{n}(void);\n" for n in numbers)
    sources["main.c"] = ('#include "parts.h"\nint main(void) { return %s; }\n'
                         % " + ".join(f"part{n}()" for n in numbers))
    sources["Makefile"] = ("main: main.o libparts.a\n"
                           "libparts.a: $(patsubst %.c,%.o,$(wildcard lib/*.c))\n\tar crs $@ $^\n")
    origin = lab.directory()
    (origin / "lib").mkdir()
    with tarfile.open(lab.path / "source.tar", "w") as archive:
        for name, text in sources.items():
            (origin / name).write_text(text)
            archive.add(origin / name, name)

    built = run(f"cd {tree.mounted}; tar xf {lab.path}/source.tar; make -j4; make --question")
    assert built.stderr == ""
    assert run([tree.mounted / "main"], check=False).returncode == sum(numbers)
    assert_same((tree.stored / "main").read_bytes(), (tree.mounted / "main").read_bytes())


def test_large_file_copies_in_and_out_unchanged(lab, tree):
    block = noise(MIB + 1)
    with open(lab.path / "large", "wb") as large:
        for number in range(12 if IN_GUEST else 128):
            large.write(b"%d" % number + block)
    run(f"cp {lab.path}/large {tree.mounted}/in; cmp {lab.path}/large {tree.stored}/in; "
        f"mv {tree.stored}/in {tree.stored}/out; "
        f"dd if={tree.mounted}/out iflag=nocache count=0; cmp {tree.mounted}/out {lab.path}/large; "
        f"rm {tree.stored}/out")
