"""Works out from a history's events which files there were, and every change made to them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .steps import LOCAL, Event

NEVER = math.inf


@dataclass(eq=False)
class Lock:
    taken: Event
    released: Event | None = None

    def excludes(self, other: "Lock") -> bool:
        """For two locks on one file."""
        a, b = self.taken.step, other.taken.step
        if a.program == b.program or a.has("flock") != b.has("flock"):
            return False
        overlap = a.offset < b.offset + b.length and b.offset < a.offset + a.length
        return (overlap or a.has("flock")) and (a.has("exclusive") or b.has("exclusive"))


@dataclass(eq=False)
class Change:
    """Gives a value to a name, an attribute or the bytes from `first` up to `last`."""

    site: str
    start: float
    end: float
    value: Any
    first: int = 0
    last: float = 0
    how: str = ""
    lock: Lock | None = None  # The lock that it was made under.
    stored: float = NEVER  # When the server is sure to have it.
    synced: float = NEVER  # When a call that waits for the other mounts had followed it.
    closed: float = NEVER  # When a close or an unlock had followed it.


def immediate(event: Event, value: Any, first: int = 0, last: float = 0) -> Change:
    """The change of a call that itself waits for the server and for the other mounts."""
    return Change(event.step.site, event.start, event.end, value, first, last,
                  stored=event.end, synced=event.end)


def initial(value: Any, first: int = 0, last: float = 0) -> Change:
    return Change("", -NEVER, -NEVER, value, first, last, stored=-NEVER)


@dataclass(eq=False)
class File:
    """In `data`, a truncation gives the value None to every byte from the new size on."""

    target: str = ""  # Of a symbolic link.
    size: int = 0
    data: list[Change] = field(default_factory=lambda: [initial(None, 0, NEVER)])
    modes: list[Change] = field(default_factory=lambda: [initial(0o666)])
    xattrs: list[Change] = field(default_factory=lambda: [initial(0)])
    locks: list[Lock] = field(default_factory=list)
    last_local_read: Event | None = None


@dataclass(eq=False)
class Descriptor:
    opened: Event
    file: File | None  # An open that races with a change of its name may have another file.
    closed: float = NEVER
    unclosed: list[Change] = field(default_factory=list)


@dataclass
class Context:
    """The state of the descriptor that an event used, at that event."""

    descriptor: Descriptor
    lock: Lock | None = None
    last_fstat: float = -NEVER


class Model:
    def __init__(self, events: list[Event]) -> None:
        self.names: dict[str, list[Change]] = defaultdict(lambda: [initial(None)])
        self.files: list[File] = []
        self.descriptors: list[Descriptor] = []
        self.contexts: dict[tuple[int, int], Context] = {}  # By the event's place.
        self.changes: list[Event] = []  # The calls that changed or sent anything.
        self.name_changes: list[Event] = []  # Those that failed too.
        self.impossible: list[tuple[Event, str]] = []  # Successes that no order of calls explains.
        self.misplaced: list[tuple[Event, str]] = []  # Appends that are not where they belong.
        self._open: dict[tuple[str, str], Context] = {}
        for event in events:
            self._apply(event)
        for file in self.files:
            self._place_racing_appends(file)

    def _apply(self, event: Event) -> None:
        step = event.step
        if step.op in ("rename", "unlink", "symlink") or step.has("creat", "tmpfile"):
            self.name_changes.append(event)
            self.changes.append(event)
        elif step.has("trunc") or step.op in ("write", "ftruncate", "truncate", "chmod", "setxattr",
                                              "make_database", "insert", "disconnect"):
            self.changes.append(event)
        if step.op == "open":
            if not event.error:
                self._apply_open(event)
        elif step.fd:
            context = self._open[step.program, step.fd]
            self.contexts[event.place] = Context(context.descriptor, context.lock,
                                                 context.last_fstat)
            if not event.error:
                self._apply_to_descriptor(event, context)
        elif not event.error:
            self._apply_to_name(event)

    def _current(self, name: str) -> File | None:
        file: File | None = self.names[name][-1].value
        return self._current(file.target) if file and file.target else file

    def _bind(self, event: Event, name: str, file: File | None) -> None:
        self.names[name].append(immediate(event, file))
        self.names[name][-1].closed = event.end

    def _new_file(self, target: str = "") -> File:
        self.files.append(File(target))
        return self.files[-1]

    def _truncate(self, event: Event, file: File, size: int) -> Change:
        file.size = size
        file.data.append(immediate(event, None, size, NEVER))
        return file.data[-1]

    def _apply_open(self, event: Event) -> None:
        step = event.step
        file = self._new_file() if step.has("tmpfile") else self._current(step.name)
        if file and step.has("excl"):
            self.impossible.append((event, "the name existed"))
        if step.has("excl") or (step.has("creat") and not file):
            file = self._new_file()
            self._bind(event, step.name, file)
        descriptor = Descriptor(event, file)
        if file and step.has("trunc"):
            descriptor.unclosed.append(self._truncate(event, file, 0))
        self.descriptors.append(descriptor)
        self._open[step.program, step.fd] = Context(descriptor)

    def _apply_to_name(self, event: Event) -> None:
        step = event.step
        if step.op == "symlink":
            self._bind(event, step.name, self._new_file(step.to))
        if step.op not in ("rename", "unlink", "truncate", "chmod", "setxattr"):
            return
        file = self.names[step.name][-1].value
        if not file:
            self.impossible.append((event, "the name did not exist"))
        elif step.op == "truncate":
            self._truncate(event, file, step.length)
        elif step.op == "chmod":
            file.modes.append(immediate(event, step.value))
        elif step.op == "setxattr":
            file.xattrs.append(immediate(event, step.value))
        else:
            self._bind(event, step.name, None)
            if step.op == "rename":
                self._bind(event, step.to, file)

    def _apply_to_descriptor(self, event: Event, context: Context) -> None:
        step, descriptor, file = event.step, context.descriptor, context.descriptor.file
        if step.op == "close":
            descriptor.closed = event.end
        if not file:
            return
        if step.op == "write":
            first = file.size if step.how == "append" else step.offset
            change = Change(step.site, event.start, event.end, step.value, first,
                            first + step.length, step.how, context.lock)
            if step.site == LOCAL or step.how in ("append", "direct", "ring"):
                change.stored = event.end
            file.size = max(file.size, first + step.length)
            file.data.append(change)
            descriptor.unclosed.append(change)
        elif step.op == "ftruncate":
            descriptor.unclosed.append(self._truncate(event, file, step.length))
        elif step.op == "fstat":
            context.last_fstat = event.start
        elif step.op == "read" and step.site == LOCAL:
            file.last_local_read = event
        elif step.op == "lock":
            context.lock = Lock(event)
            file.locks.append(context.lock)
        elif step.op in ("fsync", "msync", "close") or (step.op == "unlock" and context.lock):
            self._send_writes(event, descriptor, file)
            if context.lock and step.op in ("close", "unlock"):
                context.lock.released, context.lock = event, None

    def _send_writes(self, event: Event, descriptor: Descriptor, file: File) -> None:
        if descriptor.unclosed or any(change.site == event.step.site and change.synced > event.start
                                      for change in file.data):
            self.changes.append(event)
        for change in descriptor.unclosed:
            change.stored = min(change.stored, event.end)
            change.synced = min(change.synced, event.end)
        if event.step.op in ("close", "unlock"):
            for change in descriptor.unclosed:
                change.closed = event.end
            descriptor.unclosed = []

    def _place_racing_appends(self, file: File) -> None:
        """The server chose their order, so take it from what the file held at the end."""
        appends = [change for change in file.data if change.how == "append"]
        final = file.last_local_read
        if not final or all(a.end < b.start for a, b in zip(appends, appends[1:])):
            return
        places, offset = {}, final.step.offset
        for tag, count in final.result:
            places[tag] = offset, offset + count
            offset += count
        for change in appends:
            first, last = places.get(change.value, (0, 0))
            if last - first != change.last - change.first:
                self.misplaced.append((final, f"the append of tag {change.value} is not whole"))
                return
            change.first, change.last = first, last
        self.misplaced += [(final, f"tag {b.value} was appended after {a.value} but lies before it")
                           for a in appends for b in appends
                           if a.end < b.start and b.first < a.first][:1]
