"""What people really run, as an ordinary user, on several file systems in one run."""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from common import MIB, PATIENCE_S, Options, figure, make_files, seconds_for, shell
from harness import USER, Lab, noise, run
from peers import DEFAULT
from race import mounters

PYTHON = "/usr/bin/python3"
PACKAGES = ["numpy", "scipy", "pandas"]
AS_AUTHOR = "-c user.name=bench -c user.email=bench@localhost -c gc.auto=0"

MAKEFILE = """\
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) -shared -o $@ $^
%.o: %.c
\t$(CC) -Iinclude/0 -Iinclude/1 -MMD -fPIC -c $<
-include $(wildcard *.d)
"""
SHUFFLE = """
import multiprocessing, random, sys
top, count = sys.argv[1], int(sys.argv[2])
def read(number):
    with open(f"{top}/{number // 100}/file{number}", "rb", buffering=0) as file:
        return len(file.read())
with multiprocessing.Pool(4) as pool:
    assert sum(pool.map(read, random.Random(0).sample(range(count), count), 100)) == count * 2000
"""
CHECKPOINT = """
import os, sys
name, block = sys.argv[1], bytes(1 << 20)
with open(name + ".tmp", "wb") as file:
    for _ in range(int(sys.argv[2])):
        file.write(block)
    file.flush()
    os.fsync(file.fileno())
os.rename(name + ".tmp", name)
"""
MAKE_HDF5 = """
import h5py, numpy, sys
with h5py.File(sys.argv[1], "w") as file:
    file["data"] = numpy.ones(int(sys.argv[2]) // 8)
"""
READ_HDF5 = """
import h5py, sys
for _ in range(50):
    with h5py.File(sys.argv[1], "r") as file:
        assert file["data"][:][-1] == 1
"""


def as_user(*command: object, env: dict[str, str] | None = None) -> None:
    run(command, user=USER, timeout=PATIENCE_S, env=env)


class Work:
    """The rows. The user owns what is written, and root owns what is only read."""

    def __init__(self, scratch: Path, options: Options) -> None:
        self.scratch, self.samples = scratch, options.size(50_000, 200)
        self.checkpoint_mib = options.size(256, 4)
        self.make_inputs(options)
        # Each has what it needs done first, untimed, on the same mount.
        self.rows: dict[str, tuple[Callable[[Path], object], Callable[[Path], object]]] = {
            "import, cold": (self.nothing, self.start_python),
            "import, warm": (self.start_python, self.start_python),
            "parallel C build": (self.clean, self.make),
            "make, nothing to do": (self.make, self.make),
            "git clone": (self.remove_clone, self.clone),
            "git status": (self.settle_clone, self.status),
            "shuffled small files": (self.nothing, self.shuffle),
            "checkpoint": (self.nothing, self.checkpoint),
            "HDF5, opened 50 times": (self.nothing, self.read_hdf5),
        }

    def make_inputs(self, options: Options) -> None:
        top = self.scratch / "inputs"
        for name in PACKAGES:
            shutil.copytree(f"/usr/lib/python3/dist-packages/{name}", top / "python" / name,
                            ignore=lambda _, names: {"tests"} & {*names})
        make_files(top / "samples", self.samples, data=noise(2000))
        run([PYTHON, "-c", MAKE_HDF5, top / "data.h5", options.size(16, 1) * MIB])
        headers = make_files(top / "own/code/include", 200, data=b"extern int shared;\n")
        for number in range(options.size(200, 4)):
            (top / f"own/code/unit{number}.c").write_text(
                "".join(f"#include <{Path(name).name}>\n" for name in headers[number % 10::10])
                + f"#include <stdio.h>\nint unit{number}(void) {{ return puts(\"\"); }}\n")
        (top / "own/code/Makefile").write_text(MAKEFILE)
        make_files(self.scratch / "origin", options.size(2000, 20), data=noise(2000))
        shell(f"git init -q; git add .; git {AS_AUTHOR} commit -qm tree; git repack -adq; "
              f"chown -R {USER.uid} .", self.scratch / "origin")

    def install(self, top: Path) -> None:
        shell(f"cp -r --preserve=timestamps {self.scratch}/inputs/. .; "
              f"chown -R {USER.uid}:{USER.gid} own", top)

    def nothing(self, top: Path) -> None:
        pass

    def start_python(self, top: Path) -> None:
        as_user(PYTHON, "-c", "import numpy, scipy.stats, pandas",
                env={"PYTHONPATH": str(top / "python")})

    def clean(self, top: Path) -> None:
        shell("rm -f *.o *.d program", top / "own/code")

    def make(self, top: Path) -> None:
        as_user("make", "-j4", "-C", top / "own/code")

    def remove_clone(self, top: Path) -> None:
        shell("rm -rf own/clone", top)

    def clone(self, top: Path) -> None:
        as_user("git", "clone", "-q", f"file://{self.scratch}/origin", top / "own/clone")

    def settle_clone(self, top: Path) -> None:
        time.sleep(1)  # git rereads files that are as new as its index.
        self.status(top)

    def status(self, top: Path) -> None:
        # On sshfs the files are its server's.
        as_user("git", "-c", "safe.directory=*", "-C", top / "own/clone", "status")

    def shuffle(self, top: Path) -> None:
        as_user(PYTHON, "-c", SHUFFLE, top / "samples", self.samples)

    def checkpoint(self, top: Path) -> None:
        as_user(PYTHON, "-c", CHECKPOINT, top / "own/checkpoint", self.checkpoint_mib)

    def read_hdf5(self, top: Path) -> None:
        as_user(PYTHON, "-c", READ_HDF5, top / "data.h5")


def work(lab: Lab, options: Options) -> None:
    """Seconds for real work, as an ordinary user, beside other file systems and the local disk."""
    systems = mounters(lab, options.systems or ["local", *DEFAULT, "loose"])
    rows = Work(lab.directory(), options)
    for name, fresh in systems.items():
        print(f"copying the inputs to {name}", file=sys.stderr)
        with fresh() as top:
            rows.install(top)
    os.sync()
    print(" " * 24 + "".join(f"{name:>11}" for name in systems))
    medians = {}
    for row, (prepare, action) in rows.rows.items():
        times: dict[str, list[float]] = {name: [] for name in systems}
        for _ in range(options.rounds):
            for name, fresh in systems.items():
                with fresh() as top:
                    prepare(top)
                    times[name].append(seconds_for(lambda: action(top)))
        medians[row] = {name: statistics.median(runs) for name, runs in times.items()}
        print(f"{row:24}" + "".join(f"{time:11.3f}" for time in medians[row].values()), flush=True)
    if {"local", "loose"} <= {*systems}:
        for row in ("import, warm", "make, nothing to do"):
            figure(f"{row}: cache=loose against the local disk",
                   medians[row]["loose"] / medians[row]["local"], "x", at_most=1.25)
