"""Checks each result of a history against the manual's promises."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from . import promises
from .contents import Contents, Problem
from .model import NEVER, Change, File, Lock, Model
from .promises import (ALLOWANCES, AS_EXT4, BARRIER_WAIT_S, BUSY_DIRECTORY, CHANGED_TWICE, Delays,
                       View)
from .steps import CRASH, HANG, LOCAL, LOOSE, SPAN, Event, Period, Violation

Allowed = frozenset[str]
LOOKUPS = ("stat", "access", "getxattr", "readlink")  # Calls by name that a cache may answer.
LOOKS = ("read", "fstat", "seek_end", "seek_data")  # Calls that look through a descriptor.
DATABASE = ("make_database", "insert", "select", "disconnect")
JUST_S = 1.0  # How long ago "just removed" can be.
ATTEMPTS = [Allowed(), *(Allowed([one]) for one in ALLOWANCES),
            *(Allowed([a, b]) for a in ALLOWANCES for b in ALLOWANCES if a < b),
            Allowed(ALLOWANCES)]


@dataclass
class Counts:
    calls: int = 0
    checked: Counter[str] = field(default_factory=Counter)  # Results compared, by op.
    # Results that had to show another site's change, with no change left in doubt. By promise.
    strict: Counter[str] = field(default_factory=Counter)
    allowances: Counter[str] = field(default_factory=Counter)


def check(events: list[Event], delays: Delays, counts: Counts) -> list[Violation]:
    """Adds the history's slow changes to `delays`, since they also affect the next history."""
    counts.calls += len(events)
    # The rest of such a history proves nothing, since the steps of its last round are missing.
    if failures := [event for event in events if event.error in (HANG, CRASH)]:
        return [Violation(f"{event.error} in {event.step.op}", AS_EXT4, "the call did not return",
                          event) for event in failures]
    model = Model(events)
    delays.slow_changes += [Period(event.step.site, event.start + BARRIER_WAIT_S, event.end)
                            for event in model.changes if event.step.site != LOCAL
                            and event.end - event.start >= BARRIER_WAIT_S]
    if model.impossible or model.misplaced:
        return [*(Violation(f"impossible {event.step.op}", promises.NO_DELAY, why, event)
                  for event, why in model.impossible),
                *(Violation("lost append", promises.APPENDS, why, event)
                  for event, why in model.misplaced)]
    checker = Checker(events, model, delays, counts)
    return [Violation(*problem, event) for event in events if (problem := checker.judge(event))]


class Checker:
    def __init__(self, events: list[Event], model: Model, delays: Delays, counts: Counts) -> None:
        self.events, self.model, self.delays, self.counts = events, model, delays, counts
        self._inodes: dict[File, int] = {}
        for event in events:  # The server's own numbers are the ones to compare with.
            if event.step.site == LOCAL:
                self._check_inode(event)

    def judge(self, event: Event) -> Problem | None:
        """Finds the fewest allowances that explain the result, and counts them."""
        if event.error or event.step.op in (*LOOKUPS, *LOOKS, "open", "listdir", "lock", "select"):
            self.counts.checked[event.step.op] += 1
        for allowed in ATTEMPTS:
            if not (problem := self._check(event, allowed)):
                self.counts.allowances.update(allowed)
                self._count_if_strict(event)
                return self._check_inode(event)
            if not allowed and (problem := self._check(event, ATTEMPTS[-1])):
                break
        return problem

    def _check(self, event: Event, allowed: Allowed) -> Problem | None:
        step = event.step
        if step.op in DATABASE:
            return self._check_database(event)
        if step.op == "lock" and event.error in ("", "EAGAIN"):
            return self._check_lock(event)
        if event.error and (step.op, event.error) != ("seek_data", "ENXIO"):
            return self._check_error(event, allowed)
        if step.op == "write" and event.result != step.length:
            return Problem("short write", AS_EXT4, f"it wrote {event.result} bytes")
        if step.op == "listdir":
            return self._check_listing(event, allowed)
        if step.op in (*LOOKUPS, *LOOKS, "open"):
            problems = [self._check_file(event, file, view)
                        for file, view in self._candidates(event, allowed)]
            if problems:
                return (self._blame_name(event, allowed) or problems[0]) if all(problems) else None
            if step.op not in LOOKS:  # A descriptor with no possible file is blamed on its open.
                return Problem(f"{step.op} finds a removed name",
                               self._latest_promise(event, step.name, allowed), "it had no file")
        return None

    def _view(self, event: Event, allowed: Allowed) -> View:
        return View(self.delays, allowed, event.step.site, event.start, event.end)

    # Names.

    def _hides(self, event: Event, old: File | None, newer: Change, allowed: Allowed) -> str | None:
        """The promise by which a call that names something sees `newer` in place of `old`."""
        step, view = event.step, self._view(event, allowed)
        only_looks = step.op in LOOKUPS or step.has("rdonly")
        if step.op == "listdir":
            has_no_delay = False
        elif step.site == LOOSE and (only_looks or not (old or step.has("creat"))):
            has_no_delay = False
        elif old and old.target and newer.site == LOCAL:
            has_no_delay = False
        else:
            has_no_delay = not old or step.op not in LOOKUPS
        if has_no_delay:
            view.refreshed = event.start
        promise = view.sees(newer)
        if promise and not has_no_delay and self._is_excused(event, old, newer, allowed):
            return None
        return promise

    def _is_excused(self, event: Event, old: File | None, newer: Change, allowed: Allowed) -> bool:
        """Whether the name may be old because the mount is changing the directory itself."""
        site = event.step.site
        if (BUSY_DIRECTORY not in allowed or LOCAL in (site, newer.site) or newer.site == site
                or event.step.op == "listdir"):
            return False
        if not any(own.step.site == site and own.start < event.end and event.start < own.end
                   and newer.end > own.start - JUST_S for own in self.model.name_changes):
            return False
        if not old:
            return site == LOOSE
        return event.step.op in LOOKUPS and (bool(old.target) or any(
            held.opened.step.site == site and held.opened.start < event.end
            and event.start < held.closed
            and any(file is old for file, _ in self._resolve(held.opened, held.opened.step.name,
                                                             allowed))
            for held in self.model.descriptors))

    def _bindings(self, event: Event, name: str, allowed: Allowed) -> list[Change]:
        """What the name can have meant to the call, latest first."""
        changes = [change for change in self.model.names[name] if change.start < event.end]
        return [old for index, old in reversed(list(enumerate(changes)))
                if not any(self._hides(event, old.value, newer, allowed)
                           for newer in changes[index + 1:])]

    def _resolve(self, event: Event, name: str,
                 allowed: Allowed) -> list[tuple[File | None, float]]:
        """The files that the name can have led to, each with the earliest time that it did."""
        found = []
        for binding in self._bindings(event, name, allowed):
            if binding.value and binding.value.target and event.step.op != "readlink":
                found += self._resolve(event, binding.value.target, allowed)
            else:
                found.append((binding.value, max(event.start, binding.start)))
        return found

    def _latest_promise(self, event: Event, name: str, allowed: Allowed) -> str:
        changes = self.model.names[name]
        return next((promise for old, newer in reversed(list(zip(changes, changes[1:])))
                     if (promise := self._hides(event, old.value, newer, allowed))), AS_EXT4)

    def _blame_name(self, event: Event, allowed: Allowed) -> Problem | None:
        """A wrong result of stat may be the right one for a file that had the name before."""
        if event.step.op == "stat" and len(self.model.names[event.step.name]) > 2:
            files = [file for file, _ in self._candidates(event, allowed)]
            if any(file not in files and file.size == event.result[0] for file in self.model.files):
                return Problem("stat finds a replaced file",
                               self._latest_promise(event, event.step.name, allowed),
                               "that size is another file's")
        return None

    def _check_error(self, event: Event, allowed: Allowed) -> Problem | None:
        step = event.step
        if step.name and event.error == "ENOENT" and not step.has("creat", "tmpfile"):
            if any(not file for file, _ in self._resolve(event, step.name, allowed)):
                return None
            return Problem(f"{step.op} misses a name",
                           self._latest_promise(event, step.name, allowed), "the name existed")
        if event.error == "EEXIST" and step.has("excl"):
            if any(binding.value for binding in self._bindings(event, step.name, allowed)):
                return None
            return Problem("EEXIST for a removed name", promises.NO_DELAY, "the name was free")
        if event.error == "ESTALE" and CHANGED_TWICE in allowed and any(
                sum(change.start < event.end and event.start < change.end
                    for change in self.model.names[name]) >= 2
                for name in (step.name, step.to) if name):
            return None
        return Problem(f"{event.error} from {step.op}", AS_EXT4, "nothing explains the error")

    def _check_listing(self, event: Event, allowed: Allowed) -> Problem | None:
        for name in sorted({*self.model.names, *event.result}):
            is_listed = name in event.result
            if all(bool(binding.value) != is_listed
                   for binding in self._bindings(event, name, allowed)):
                return Problem("old listing", self._latest_promise(event, name, allowed),
                               f"it {'has' if is_listed else 'lacks'} {name}")
        return None

    # Files.

    def _candidates(self, event: Event, allowed: Allowed) -> list[tuple[File, View]]:
        """The files that the call can have reached, each with the call's view of it."""
        view = self._view(event, allowed)
        if event.step.op in LOOKUPS:
            return [(file, view) for file, _ in self._resolve(event, event.step.name, allowed)
                    if file]
        if event.step.op == "open":
            return [(file, view) for file, _ in self._opened_files(event, allowed)]
        context = self.model.contexts[event.place]
        opened, found = context.descriptor.opened, []
        for file, since in self._opened_files(opened, allowed):
            refreshed = -NEVER if view.site == LOOSE and opened.step.has("rdonly") else since
            if context.lock:
                refreshed = context.lock.taken.start
            found.append((file, replace(view, how=event.step.how, lock=context.lock,
                                        refreshed=refreshed, sized=max(since, context.last_fstat))))
        return found

    def _opened_files(self, opened: Event, allowed: Allowed) -> list[tuple[File, float]]:
        found = self._resolve(opened, opened.step.name, allowed)
        if opened.step.has("creat", "tmpfile"):
            found = [(held.file, opened.start) for held in self.model.descriptors
                     if held.opened is opened]
        return [(file, since) for file, since in found if file]

    def _check_file(self, event: Event, file: File, view: View) -> Problem | None:
        step, result = event.step, event.result
        if step.op == "read":
            return Contents(file, view).check_read(step.offset, step.length, result)
        if step.op == "seek_end":
            return Contents(file, view).check_size(result)
        if step.op == "seek_data":
            return Contents(file, view).check_hole(step.offset, SPAN if event.error else result)
        if step.op in ("stat", "fstat"):
            return (Contents(file, view).check_size(result[0])
                    or _check_attribute("mode", file.modes, view, lambda mode: mode == result[1]))
        if step.op == "access":
            bit = 0o001 if step.program[1] == "3" else 0o100
            return _check_attribute("mode", file.modes, view,
                                    lambda mode: bool(mode & bit) == result)
        if step.op == "getxattr":
            return _check_attribute("xattr", file.xattrs, view, lambda tag: tag == result)
        if step.op == "readlink" and result != file.target:
            return Problem("old link", self._latest_promise(event, step.name, view.allowed),
                           f"the link leads to {file.target}")
        return None

    def _check_inode(self, event: Event) -> Problem | None:
        if event.step.op in ("stat", "fstat") and not event.error:
            files = {file for file, _ in self._candidates(event, ATTEMPTS[-1])}
            if len(files) == 1:
                known = self._inodes.setdefault(files.pop(), event.result[2])
                if known != event.result[2]:
                    return Problem("wrong inode", promises.ONE_INODE, f"it was {known} before")
        return None

    def _count_if_strict(self, event: Event) -> None:
        step, everything = event.step, ATTEMPTS[-1]
        if step.op == "listdir" or (step.op in (*LOOKUPS, "open") and event.error):
            seen = [(newer, self._hides(event, old.value, newer, everything))
                    for name in ([step.name] if step.name else list(self.model.names))
                    for old, newer in zip(self.model.names[name], self.model.names[name][1:])
                    if newer.start < event.end]
        elif step.op in (*LOOKS, "stat") and len(found := self._candidates(event, everything)) == 1:
            file, view = found[0]
            changes = file.data[1:] + (file.modes[1:] if "stat" in step.op else [])
            seen = [(change, view.sees(change)) for change in changes if change.start < event.end]
        else:
            return
        if seen and all(promise for _, promise in seen):
            _, promise = max(seen, key=lambda pair: pair[0].start)
            if promise and promise != promises.OWN:
                self.counts.strict[promise.split(":")[0]] += 1

    # Locks and databases.

    def _check_lock(self, event: Event) -> Problem | None:
        file = self.model.contexts[event.place].descriptor.file
        rivals = [lock for lock in (file.locks if file else []) if lock.excludes(Lock(event))]
        if not event.error:
            for rival in rivals:
                if rival.taken.end < event.end and (not rival.released
                                                    or event.end < rival.released.start):
                    return Problem("two holders of a lock", promises.LOCKS,
                                   f"{rival.taken.step.program} had it")
        elif not (event.step.has("try") and any(
                rival.taken.start < event.end
                and (not rival.released or event.start < rival.released.end) for rival in rivals)):
            return Problem("a free lock is refused", promises.LOCKS, "nobody had it")
        return None

    def _check_database(self, event: Event) -> Problem | None:
        if event.error and (event.step.op, event.error) != ("insert", "database is locked"):
            return Problem("SQLite fails", promises.SQLITE, event.error)
        if event.step.op == "select":
            commits = sorted(other.step.value for other in self.events
                             if other.step.op == "insert" and not other.error)
            if event.result != commits:
                return Problem("SQLite loses commits", promises.SQLITE,
                               f"{len(commits)} commits left {len(event.result)} rows")
        return None


def _check_attribute(what: str, changes: list[Change], view: View,
                     matches: Callable[[int], object]) -> Problem | None:
    for change in reversed(changes):
        if change.start < view.end and matches(change.value):
            return None
        if change is not changes[0] and (promise := view.sees(change)):
            value = f"{change.value:o}" if what == "mode" else change.value
            return Problem(f"old {what}", promise, f"{change.site} had set it to {value}")
    return Problem(f"wrong {what}", AS_EXT4, "nobody set that")
