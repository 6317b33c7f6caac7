"""Makes a random history from a seed.

Each history plays one scene in a new directory, and reads before it changes anything, since a mount
is not allowed to cache an object for some seconds after a recall.

The checker needs a few things of every scene:
- In one round, only one program changes a name or writes through it. Exclusive creations may race.
- Appends race only with appends, in a file that the local program reads at the end.

Scenes also leave out what the manual or Linux itself leaves undefined:
- A direct write races with no other write, a direct read races with no mapped store, and a file is
  cut to a size other than 0 only while nobody reads it. Otherwise ext4 itself can give old bytes,
  EIO or zeros.
- Local programs do not store through mappings, which the server cannot see.
- The loose mount opens a file for writing too, if a local program may remove that file or the mount
  is to be stopped. Otherwise its reads may fail with ESTALE.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from .steps import LOCAL, LOOSE, MOUNTS, PAGE, PROGRAMS, SITES, SPAN, History, Round, Step, Stop

OWNERS = [program for program in PROGRAMS if program[1] != "3"]
ACTORS = [program for program in PROGRAMS if program[1] == "1"]
READS = ["cached", "cached", "cached", "direct", "mapped", "ring", "sendfile"]
STOP_CHANCE = 0.12
WAIT_CHANCE = 0.15
NOTICE_WAIT_MS = 1050


class Script:
    """A history that is being written, and the phrases that scenes share."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.rounds = [Round()]
        self.tags = self.random.sample(range(1, 256), 255)
        self.held: dict[str, list[str]] = {}  # The programs that keep each file open.
        self.may_wait = self.chance(WAIT_CHANCE)
        self.stopped = ""
        if self.chance(STOP_CHANCE):
            self.stopped = self.pick(MOUNTS if self.chance(0.7) else PROGRAMS)
        self.loose_opens_to_write = False
        # One program makes the first files, so that the directory is recalled from nobody.
        self.creator = self.pick(OWNERS)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Sequence[str]) -> str:
        return self.random.choice(choices)

    def some(self, choices: Sequence[str], least: int, most: int) -> list[str]:
        return self.random.sample(choices, self.random.randint(least, most))

    def size(self) -> int:
        return self.random.randint(1, self.random.choice([100, PAGE, 5 * PAGE]))

    def add(self, program: str, op: str, fd: str = "", **fields: Any) -> None:
        self.rounds[-1].steps.append(Step(program, op, fd, **fields))

    def barrier(self) -> None:
        if self.rounds[-1].steps:
            self.rounds.append(Round())

    def idle(self, programs: Sequence[str] = PROGRAMS) -> list[str]:
        busy = {step.program for step in self.rounds[-1].steps}
        return [program for program in programs if program not in busy]

    def open(self, program: str, name: str, how: str, fd: str = "new") -> None:
        if program[0] == LOOSE and self.loose_opens_to_write:
            how = how.replace("rdonly", "rdwr")
        self.add(program, "open", fd, name=name, how=how)

    def write(self, program: str, fd: str, how: str, offset: int, length: int) -> None:
        if how == "mapped" and program[0] == LOCAL:
            how = "cached"
        self.add(program, "write", fd, how=how, offset=offset, length=length, value=self.tags.pop())

    def put(self, program: str, name: str, how: str, size: int, sparse: bool = False) -> None:
        """Open a file in this way, give it its whole contents, and close it."""
        self.open(program, name, f"wronly+{how}")
        if sparse:
            self.add(program, "ftruncate", "new", length=size)
        else:
            self.write(program, "new", "append" if "append" in how else "cached", 0, size)
        self.add(program, "close", "new")

    def create(self, name: str, size: int, sparse: bool = False) -> None:
        self.put(self.creator, name, "creat+excl", size, sparse)
        self.barrier()

    def get(self, program: str, name: str, how: str = "cached") -> None:
        self.open(program, name, "rdonly+direct" if how == "direct" else "rdonly")
        self.add(program, "read", "new", how=how, length=SPAN)
        self.add(program, "close", "new")

    def hold(self, name: str, programs: Sequence[str], how: str = "") -> None:
        """Keep the file open to the end of the history, as a descriptor named after it."""
        for program in programs:
            self.open(program, name, how or self.pick(["rdonly", "rdonly", "rdwr"]), name)
            self.held.setdefault(name, []).append(program)

    def warm(self, names: Sequence[str]) -> None:
        for program in ACTORS:
            self.add(program, "listdir")
            for name in names:
                self.add(program, "stat", name=name)
                self.add(program, "getxattr", name=name)
                self.get(program, name)
        for name in names:
            for program in self.held.get(name, []):
                self.add(program, "read", name, how=self.pick(["cached", "mapped"]), length=SPAN)
        self.barrier()

    def use(self, program: str, fd: str) -> None:
        """Look at an open file in some way."""
        op = self.pick(["read"] * 6 + ["fstat", "seek_end", "seek_data", "getflags"])
        if op == "read":
            offset = 0 if self.chance(0.8) else PAGE * self.random.randrange(4)
            self.add(program, op, fd, how=self.pick(READS), offset=offset, length=SPAN - offset)
        else:
            self.add(program, op, fd)

    def look(self, program: str, name: str, opens: bool = True) -> None:
        if opens and program in self.held.get(name, []) and self.chance(0.6):
            self.use(program, name)
        elif opens and self.chance(0.25):
            self.get(program, name, self.pick(READS))
        elif opens and self.chance(0.3):
            self.open(program, name, "rdonly")
            self.use(program, "new")
            self.add(program, "close", "new")
        elif self.chance(0.25):
            self.add(program, "listdir")
        else:
            self.add(program, self.pick(["stat"] * 4 + ["access", "getxattr"]), name=name)

    def tell(self, program: str, name: str, opens: bool = True) -> None:
        """Wake programs on other mounts, which look at once. That is quicker than a new round."""
        others = [other for other in self.idle() if other[0] not in (program[0], LOCAL)]
        for other in self.some(others, 0, min(2, len(others))):
            self.add(program, "tell", to=other)
            self.add(other, "hear")
            for _ in range(2):
                self.look(other, name, opens and self.chance(0.6))

    def bystanders(self, names: Sequence[str], looks: int = 4, opens: bool = True) -> None:
        """End the round, with some of its idle programs looking on."""
        idle = self.idle()
        for program in self.some(idle, 0, min(4, len(idle))):
            for _ in range(looks):
                self.look(program, self.pick(names), opens)
        self.barrier()

    def survey(self, names: Sequence[str], opens: bool = True) -> None:
        """A round in which a program of each site looks, and so do those with the files open."""
        for name in names:
            for program in self.held.get(name, []):
                self.use(program, name)
        for site in SITES:
            program = site + self.pick("123")
            for name in self.random.sample([*names, *names], 2 * len(names)):
                self.look(program, name, opens)
        self.barrier()

    def wait_for_notices(self, names: Sequence[str]) -> None:
        if self.may_wait:
            self.may_wait = False
            self.add(LOCAL + "1", "sleep", value=NOTICE_WAIT_MS)
            self.barrier()
            self.survey(names)

    def finish(self, names: Sequence[str]) -> None:
        for name, programs in self.held.items():
            for program in programs:
                self.add(program, "close", name)
        self.barrier()
        for program in ACTORS:
            for name in names:
                self.get(program, name)

    def keep_direct_reads_from_stores(self) -> None:
        for round_ in self.rounds:
            if any(step.op == "write" and step.how == "mapped" for step in round_.steps):
                round_.steps = [step._replace(how="cached") if step.how == "direct" else step
                                for step in round_.steps]

    def place_stop(self) -> None:
        if self.stopped:
            length_ms = round(math.exp(self.random.uniform(math.log(30), math.log(2000))))
            self.random.choice(self.rounds[1:]).stops.append(Stop(
                self.stopped, self.pick(["signal", "signal", "quota"]),
                self.random.choice([0, 0, 1, 3, 10]), length_ms))


def turns(s: Script) -> list[str]:
    """One program at a time changes a warm file in any way, and then the others look."""
    names = [f"f{number}" for number in range(3)]
    floor = {name: s.size() for name in names}  # The smallest size that each file has had.
    for name in names:
        s.create(name, floor[name], sparse=s.chance(0.3))
    for name in names:
        s.hold(name, s.some(OWNERS, 1, 2), "rdwr")
        s.hold(name, s.random.sample([p for p in PROGRAMS if p not in s.held[name]], 2))
    s.warm(names)
    for name in names + s.some(names, 0, 3):
        way = s.pick(["cached", "cached", "direct", "mapped", "mapped", "ring", "append", "rewrite",
                      "truncate", "ftruncate", "chmod", "chmod", "setxattr"])
        program, fd = (s.held[name][0], name) if s.chance(0.4) else (s.pick(OWNERS), "new")
        size = s.size()
        if way == "chmod":
            s.add(program, way, name=name, value=0o666 | s.random.getrandbits(9))
        elif way == "setxattr":
            s.add(program, way, name=name, value=s.tags.pop())
        elif way == "truncate":
            s.add(program, way, name=name, length=size)
        elif way in ("rewrite", "append"):
            s.put(program, name, "trunc" if way == "rewrite" else "append", size)
        else:
            _change_open_file(s, program, name, fd, way, size, floor[name])
        if way in ("rewrite", "truncate", "ftruncate"):
            floor[name] = min(floor[name], size)
        s.tell(program, name)
        if s.chance(0.5):
            s.bystanders([name], opens="truncate" not in way)
        s.barrier()
        s.survey([name])
        if program[0] == LOCAL:
            s.wait_for_notices([name])
    return names


def _change_open_file(s: Script, program: str, name: str, fd: str, way: str, size: int,
                      floor: int) -> None:
    if fd != name:
        fd = "changed"
        s.open(program, name, "rdwr+direct" if way == "direct" else "rdwr", fd)
    if way == "ftruncate":
        s.add(program, way, fd, length=size)
    elif way == "direct":
        s.write(program, fd, way, PAGE * s.random.randrange(5), PAGE * s.random.randint(1, 2))
    elif way == "mapped":  # A store past the end of the file would raise SIGBUS.
        offset = s.random.randrange(floor)
        s.write(program, fd, way, offset, min(size, floor - offset))
    else:
        s.write(program, fd, way, s.size() - 1, size)
    if way != "ftruncate" and s.chance(0.5):
        s.add(program, s.pick(["seek_data", "seek_end", "fstat"]), fd)
        s.barrier()
        s.survey([name])
        s.wait_for_notices([name])
    if fd == name or s.chance(0.3):
        s.add(program, "msync" if way == "mapped" and program[0] != LOCAL else "fsync", fd)
    if fd != name:
        s.add(program, "close", fd)


def rewrite(s: Script) -> list[str]:
    """A file is rewritten again and again, as `echo >f` does, while others read it."""
    s.create("f", s.size())
    writer, *readers = s.some(PROGRAMS, 3, 5)
    s.hold("f", [reader for reader in readers if s.chance(0.5)])
    s.warm(["f"])
    for _ in range(s.random.randint(5, 30)):
        s.put(writer, "f", "trunc", s.size())
        for reader in readers:
            s.look(reader, "f")
            if reader in s.held.get("f", []):
                s.add(reader, "read", "f", how="cached", length=SPAN)
            else:
                s.get(reader, "f")
    s.barrier()
    s.survey(["f"])
    return ["f"]


def rows(s: Script) -> list[str]:
    """Several programs fill alternate rows of one array, so that they share its pages."""
    width, count = s.random.choice([1, 8, 100, 1000, 1000, 5000]), s.random.randint(4, 24)
    s.create("f", width * count, sparse=s.chance(0.6))
    writers = s.some(PROGRAMS, 2, 4)
    s.hold("f", s.some([program for program in PROGRAMS if program not in writers], 0, 2))
    for writer in writers:
        s.open(writer, "f", "rdwr", "array")
    if s.chance(0.7):
        s.warm(["f"])
    s.barrier()
    ways = [s.pick(["mapped", "mapped", "mapped", "cached", "ring"]) for _ in writers]
    for row in range(count):
        turn = row % len(writers)
        s.write(writers[turn], "array", ways[turn], row * width, width)
        if s.chance(0.1):
            s.use(writers[turn], "array")
    if s.chance(0.5):
        s.bystanders(["f"])
    for writer in writers:
        if s.chance(0.5):
            s.add(writer, "msync", "array")
        s.add(writer, "close", "array")
    s.bystanders(["f"])
    s.survey(["f"])
    return ["f"]


def counters(s: Script) -> list[str]:
    """Programs read and then replace a record under a lock: each its own, or all the same one."""
    width, is_shared = s.random.choice([8, 8, 1000, 3000]), s.chance(0.5)
    kinds = ["flock"] if is_shared and s.chance(0.4) else ["posix", "ofd"]
    programs = s.some(PROGRAMS, 2, 4)
    s.create("f", width * len(programs))
    s.hold("f", programs, "rdwr")
    s.warm(["f"])
    for number, program in enumerate(programs):
        offset = 0 if is_shared else number * width
        kind, way = s.pick(kinds), s.pick(["mapped", "mapped", "cached", "ring"])
        for _ in range(s.random.randint(3, 20)):
            mode = s.pick(["exclusive"] * 6 + ["shared", "exclusive+try", "shared+try"])
            s.add(program, "lock", "f", how=f"{kind}+{mode}", offset=offset, length=width)
            s.add(program, "read", "f", how=way if s.chance(0.7) else s.pick(READS),
                  offset=offset, length=width)
            if mode == "exclusive":
                s.write(program, "f", way, offset, width)
                if way == "mapped" and s.chance(0.6):
                    s.add(program, "msync", "f")
            s.add(program, "unlock", "f", how=kind, offset=offset, length=width)
    s.bystanders(["f"], looks=12)
    s.survey(["f"])
    return ["f"]


def log(s: Script) -> list[str]:
    """A file grows, by racing appends or by one program's writes, while others read its tail."""
    end = s.size()
    s.create("f", end)
    appends = s.chance(0.6)
    writers = s.some(PROGRAMS, 2, 4) if appends else [s.pick(PROGRAMS)]
    s.hold("f", s.some([program for program in PROGRAMS if program not in writers], 1, 3))
    s.warm(["f"])
    for writer in writers:
        s.open(writer, "f", "wronly+append" if appends else "wronly", "log")
    for _ in range(s.random.randint(5, 30)):
        length = s.random.randint(1, s.random.choice([50, 3000]))
        s.write(s.pick(writers), "log", "append" if appends else "cached", 0 if appends else end,
                length)
        end += length
        for reader in s.held["f"]:
            s.use(reader, "f")
    s.bystanders(["f"], looks=12)
    s.wait_for_notices(["f"])
    for writer in writers:
        s.add(writer, "close", "log")
    s.barrier()
    s.survey(["f"])
    return ["f"]


def header(s: Script) -> list[str]:
    """Programs add records past a file's end, while another changes its header by a mapping."""
    width, length = 8, s.random.choice([10, 100, 1000])
    s.create("f", width)
    mapper = s.pick([program for program in PROGRAMS if program[0] != LOCAL])
    writers = s.some([program for program in PROGRAMS if program != mapper], 1, 3)
    s.hold("f", [mapper, *writers], "rdwr")
    s.barrier()
    for number in range(s.random.randint(10, 60)):
        s.write(s.pick(writers), "f", s.pick(["cached", "cached", "ring"]), width + number * length,
                length)
        s.write(mapper, "f", "mapped", s.random.randrange(width), 1)
        if s.chance(0.5):
            s.add(mapper, "msync", "f")
    s.bystanders(["f"], looks=12)
    for program in s.held["f"]:
        s.add(program, "fsync", "f")
    s.barrier()
    s.survey(["f"])
    return ["f"]


def directory(s: Script) -> list[str]:
    """Several programs at once create, replace, rename and remove names in one directory."""
    names = [f"n{number}" for number in range(4)]
    changers = OWNERS if s.chance(0.4) else [owner for owner in OWNERS if owner[0] != LOCAL]
    s.loose_opens_to_write = changers is OWNERS or s.stopped == LOOSE
    for name in names[:3]:
        s.create(name, s.size())
    for name in names[:3]:
        s.hold(name, s.some(PROGRAMS, 0, 2))
    s.warm(names)
    for _ in range(s.random.randint(1, 4)):
        if s.chance(0.15):
            name = s.pick(names)
            s.add(s.pick(changers), "unlink", name=name)
            s.barrier()
            for program in s.some(OWNERS, 2, 4):
                s.put(program, name, "creat+excl", s.size())
        else:
            programs = s.some(changers, 1, 3)
            s.random.shuffle(names)
            changed = [_change_name(s, program, names[number::len(programs)])
                       for number, program in enumerate(programs)
                       for _ in range(s.random.choice([1, 1, 2, 6]))]
            s.tell(programs[-1], changed[-1])
        s.bystanders(names, looks=8)
        s.survey(names)
    if changers is OWNERS:
        s.wait_for_notices(names)
    return names


def _change_name(s: Script, program: str, own: list[str]) -> str:
    name, other = s.pick(own), s.pick(own)
    way = s.pick(["create", "replace", "replace", "unlink", "unlink", "rename", "rename", "tmp"])
    if way == "create":
        s.put(program, name, "creat+excl", s.size())
    elif way == "unlink":
        s.add(program, way, name=name)
    elif way == "rename" and other != name:
        s.add(program, way, name=name, to=other)
    elif way == "tmp":
        s.open(program, ".", "rdwr+tmpfile")
        s.write(program, "new", "cached", 0, s.size())
        s.use(program, "new")
        s.add(program, "getflags", "new")
        s.add(program, "close", "new")
    else:
        draft = f"draft{len(s.tags)}"
        s.put(program, draft, "creat+excl", s.size())
        s.add(program, "rename", name=draft, to=name)
    return name


def rotation(s: Script) -> list[str]:
    """After `mv log log.1`, another program changes `log`, which must leave `log.1` alone."""
    s.create("log", s.size())
    s.warm(["log"])
    names = ["log"]
    for number in range(1, s.random.randint(2, 4)):
        mover, program = s.pick(OWNERS), s.pick(OWNERS)
        names.append(f"log.{number}")
        s.add(mover, "rename", name="log", to=names[-1])
        if s.chance(0.6):
            s.put(mover, "log", "creat+excl", s.size())
        s.tell(mover, "log", opens=False)
        s.bystanders(names, opens=False)
        way = s.pick(["append", "trunc", "truncate", "chmod"])
        if way == "truncate":
            s.add(program, way, name="log", length=s.size())
        elif way == "chmod":
            s.add(program, way, name="log", value=0o777)
        s.put(program, "log", "creat+trunc" if way == "trunc" else "creat+append", s.size())
        s.bystanders(names, opens=False)
        s.survey(names)
    return names


def link(s: Script) -> list[str]:
    """A symbolic link is swapped between files, while others follow it."""
    targets = ["t0", "t1", "t2"]
    for target in targets:
        s.create(target, s.size())
    s.add(s.creator, "symlink", name="link", to="t0")
    s.barrier()
    s.warm(["link"])
    for number in range(1, s.random.randint(2, 5)):
        program = s.pick(OWNERS)
        s.add(program, "symlink", name=f"link{number}", to=targets[number % 3])
        s.add(program, "rename", name=f"link{number}", to="link")
        if s.chance(0.5):
            for _ in range(3):
                _change_name(s, s.pick(s.idle(OWNERS)), [f"other{len(s.rounds[-1].steps)}"])
        s.tell(program, "link")
        s.bystanders(["link"])
        for program in s.some(PROGRAMS, 1, 4):
            s.add(program, "readlink", name="link")
        s.survey(["link"])
    return ["link"]


def database(s: Script) -> list[str]:
    """Programs on the mounts insert into one SQLite database."""
    programs = s.some([owner for owner in OWNERS if owner[0] != LOCAL], 2, 3)
    s.add(programs[0], "make_database", name="db", how=s.pick(["wal", "wal", "delete"]))
    s.barrier()
    for _ in range(s.random.randint(4, 40)):
        s.add(s.pick(programs), "insert", name="db", value=s.tags.pop())
        if s.chance(0.2):
            s.barrier()
    s.barrier()
    for program in programs:
        s.add(program, "disconnect", name="db")
    s.barrier()
    s.add(LOCAL + "1", "select", name="db")
    s.add(LOCAL + "1", "disconnect", name="db")
    return []


SCENES: dict[Callable[[Script], list[str]], int] = {
    turns: 6, directory: 5, rewrite: 3, rows: 3, counters: 3, log: 2, header: 2, rotation: 2,
    link: 1, database: 1}


def generate(seed: int) -> History:
    script = Script(seed)
    scene, = script.random.choices(list(SCENES), list(SCENES.values()))
    script.finish(scene(script))
    script.rounds = [round_ for round_ in script.rounds if round_.steps]
    script.keep_direct_reads_from_stores()
    script.place_stop()
    return History(seed, scene.__name__, script.rounds)
