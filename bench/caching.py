"""How soon a change shows on another mount, and how little a warm tree costs."""

import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from common import Options, figure, make_files, seconds_for, shell
from harness import Lab, Mount, noise, opened


def append(top: Path) -> None:
    with open(top / "file", "a") as file:
        file.write("line\n")


def listing(top: Path, fd: int) -> object:
    return os.listdir(top)


def exists(top: Path, fd: int) -> object:
    return (top / "file").exists()


# How to make each change, and how to look for it, given a directory and its open file.
CHANGES: dict[str, tuple[Callable[[Path], object], Callable[[Path, int], object]]] = {
    "chmod": (lambda top: os.chmod(top / "file", 0o600),
              lambda top, fd: os.stat(top / "file").st_mode),
    "size": (lambda top: os.truncate(top / "file", 1),
             lambda top, fd: os.stat(top / "file").st_size),
    "rename": (lambda top: os.rename(top / "file", top / "moved"), exists),
    "unlink": (lambda top: os.unlink(top / "file"), exists),
    "listing": (lambda top: (top / "new").touch(), listing),
    "new line in an open file": (append, lambda top, fd: os.pread(fd, 100, 0)),
}


def time_to_show(changer: Path, watcher: Mount, name: str, change: str) -> float:
    make, look = CHANGES[change]
    (watcher.server.directory / name).mkdir()
    (watcher.server.directory / name / "file").write_text("text\n")
    time.sleep(0.05)  # Lets the notices of the set-up pass, so that the watcher caches its answer.
    with opened(watcher / name / "file", os.O_RDONLY) as fd:
        look(watcher / name, fd)
        before = look(watcher / name, fd)

        def watch() -> None:
            deadline = time.monotonic() + 90
            while look(watcher / name, fd) == before:
                assert time.monotonic() < deadline, f"{change} never showed"
                time.sleep(0.0005)
        make(changer / name)
        return seconds_for(watch)


def visibility(lab: Lab, options: Options) -> None:
    """The longest time for a change to show on a mount with a warm cache."""
    server = lab.server()
    watcher = lab.mount(server)
    for where, changer in [("another mount", lab.mount(server).path), ("server", server.directory)]:
        for change in CHANGES:
            times = [time_to_show(changer, watcher, f"{where} {change} {n}", change)
                     for n in range(options.rounds * options.size(5, 1))]
            figure(f"{change}, made on {where}", 1000 * max(times), "ms", at_most=100)


def requests_for(mount: Mount, command: str) -> Counter[str]:
    before = mount.ops()
    shell(command, mount.path)
    time.sleep(0.2)  # Closing a file does not wait for its request.
    return mount.ops() - before


def warm(lab: Lab, options: Options) -> None:
    """Requests sent by a second pass over an unchanged tree."""
    count = options.size(10_000, 300)
    server = lab.server()
    make_files(server.directory / "tree", count, data=noise(100))
    time.sleep(1)  # git rereads files that are as new as its index.
    shell("git init -q; git add .; git -c user.name=bench -c user.email=bench@localhost "
          "-c gc.auto=0 commit -qm tree", server.directory / "tree")
    shell("/usr/bin/python3 -m venv --copies --without-pip venv", server.directory)

    for name, command in [("find -ls", "find tree -ls"), ("git status", "git -C tree status")]:
        mount = lab.mount(server)
        first = requests_for(mount, command)
        time.sleep(options.size(10, 2))
        second = requests_for(mount, command)
        asked = second["lookup"] + second["getattr"]
        figure(f"{name}: requests in the first pass", first.total(), "")
        figure(f"{name}: requests in the second", second.total(), "")
        figure(f"{name}: lookups and getattrs in the first", first["lookup"] + first["getattr"], "")
        # A listing brings its entries' attributes, so a first pass can send almost no lookups.
        figure(f"{name}: lookups and getattrs in the second, per file", 100 * asked / count, "%",
               at_most=1)

    mount = lab.mount(server, cache="static")
    for name, command in [("read", "cat tree/*/* >/dev/null"),
                          ("start of Python", "venv/bin/python -c 'import json, site'")]:
        assert requests_for(mount, command)
        again = requests_for(mount, command)
        figure(f"cache=static: requests for a second {name}", again.total(), "", at_most=0)
        if again:
            print(f"    {dict(again)}; reads mean that the kernel dropped pages between the passes")
