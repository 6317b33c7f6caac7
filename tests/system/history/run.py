"""Runs histories in real processes, and records when each step began and ended."""

import contextlib
import errno
import mmap
import multiprocessing
import os
import shutil
import sqlite3
import struct
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from pathlib import Path

from harness import OTHER_USER, SLOWDOWN, USER, Lab, Mount, kernel

from . import stops
from .calls import Bells, Calls, runs_of
from .steps import (CRASH, HANG, LOOSE, MOUNTS, PROGRAMS, Event, History, Period, Round,
                    Step, Stop)

HANG_S = 15 * SLOWDOWN  # How long one step may take.
_PROGRESS = struct.Struct("qd")  # The index of the step that a program is in, and when it began.


class Program:
    """A process of an ordinary user, which takes the steps that it is sent."""

    def __init__(self, name: str, top: Path, has_ring: bool, bells: Bells) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()
        self._progress = mmap.mmap(-1, _PROGRESS.size)
        self.process = context.Process(target=self._serve, daemon=True,
                                       args=(far_end, name, top, has_ring, bells))
        self.process.start()
        far_end.close()
        self.pipe.recv()

    def _serve(self, pipe: Connection, name: str, top: Path, has_ring: bool, bells: Bells) -> None:
        user = OTHER_USER if name[1] == "3" else USER
        os.setgroups([])
        os.setgid(user.gid)
        os.setuid(user.uid)
        # Changing user hides a process's /proc entries, through which the mount opens its ring.
        pr_set_dumpable = 4
        kernel.call("prctl", pr_set_dumpable, 1)
        os.umask(0)
        calls = Calls(top, has_ring, bells)
        pipe.send(None)
        while True:
            directory, number, steps = pipe.recv()
            calls.directory = top / directory
            # The steps of a descriptor that did not open are left out.
            pipe.send([self._take(calls, step, (number, index)) for index, step in steps
                       if not step.fd or step.op == "open" or step.fd in calls.files])

    def _take(self, calls: Calls, step: Step, place: tuple[int, int]) -> Event:
        call, result, error = getattr(calls, step.op), None, ""
        self.note_progress(place[1])
        start = time.monotonic()
        try:
            result = call(step)
        except OSError as failure:
            error = errno.errorcode[failure.errno or 0]
        except sqlite3.Error as failure:
            error = str(failure)
        end = time.monotonic()
        return Event(step, place, start, end,
                     runs_of(result) if isinstance(result, bytes) else result, error)

    def note_progress(self, index: int) -> None:
        self._progress[:] = _PROGRESS.pack(index, time.monotonic())

    def progress(self) -> tuple[int, float]:
        index, start = _PROGRESS.unpack(self._progress)
        return index, start


class Runner:
    """For a `with` block. With is_local, every site is the exported ext4 directory itself."""

    def __init__(self, lab: Lab, is_local: bool = False) -> None:
        self.export = lab.disk(size="256m")
        self.mounts: Mapping[str, Mount] = {}
        if not is_local:
            server = lab.server(directory=self.export)
            self.mounts = {site: lab.mount(server, cache="loose" if site == LOOSE else "auto")
                           for site in MOUNTS}
        self.stopped: list[Period] = []  # When each mount was stopped.
        self.stop_counts: Counter[str] = Counter()
        self._has_quotas = stops.has_quotas()
        self._programs: dict[str, Program] = {}
        self._bells: Bells = {}
        self._histories = 0

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_programs()

    def _start_programs(self) -> None:
        self._bells = {name: os.pipe() for name in PROGRAMS}
        for name in PROGRAMS:
            mount = self.mounts.get(name[0])
            self._programs[name] = Program(name, mount.path if mount else self.export, bool(mount),
                                           self._bells)

    def _end_programs(self) -> None:
        for program in self._programs.values():
            program.process.kill()
        for program in self._programs.values():
            program.process.join(1)  # It may be stuck in a mount until the lab closes.
            program.pipe.close()
        for ends in self._bells.values():
            for end in ends:
                os.close(end)
        self._programs, self._bells = {}, {}

    def run(self, history: History) -> list[Event]:
        """The events, by their start. A history ends early at a HANG or a CRASH."""
        if not self._programs:
            self._start_programs()
        self._histories += 1
        directory = self.export / f"history{self._histories}"
        directory.mkdir()
        directory.chmod(0o777)
        events: list[Event] = []
        stoppers: list[Future[None]] = []
        is_cut_short = False
        with ThreadPoolExecutor() as threads:
            for number, round_ in enumerate(history.rounds):
                stoppers += [threads.submit(self._stop, stop) for stop in round_.stops]
                events += self._run_round(directory.name, number, round_)
                if is_cut_short := bool(events) and events[-1].error in (HANG, CRASH):
                    break
        if is_cut_short:
            self._end_programs()
        else:
            for stopper in stoppers:
                stopper.result()
            shutil.rmtree(directory)
        return sorted(events, key=lambda event: event.start)

    def _run_round(self, directory: str, number: int, round_: Round) -> list[Event]:
        shares: dict[str, list[tuple[int, Step]]] = {}
        for index, step in enumerate(round_.steps):
            shares.setdefault(step.program, []).append((index, step))
        busy = [self._programs[name] for name in shares]
        for program, share in zip(busy, shares.values()):
            program.note_progress(share[0][0])
            program.pipe.send((directory, number, share))
        events: list[Event] = []
        while busy:
            ready = wait([program.pipe for program in busy], 1)
            for program in list(busy):
                index, start = program.progress()
                # A program that waits to be told is not the one to blame for a hang.
                limit = HANG_S * (4 if round_.steps[index].op == "hear" else 1)
                failure = HANG if time.monotonic() > start + limit else ""
                if program.pipe in ready:
                    with contextlib.suppress(EOFError, ConnectionResetError):
                        events += program.pipe.recv()
                        busy.remove(program)
                        continue
                    failure = CRASH
                    program.process.join(1)
                    print(f"{round_.steps[index].program} ended: {program.process.exitcode}")
                if failure:
                    return [*events, Event(round_.steps[index], (number, index), start,
                                           time.monotonic(), error=failure)]
        return events

    def _stop(self, stop: Stop) -> None:
        if stop.target in self._programs:
            pid = self._programs[stop.target].process.pid
        else:
            pid = self.mounts[stop.target].pid if stop.target in self.mounts else None
        if not pid:
            return
        how = stop.how if self._has_quotas else "signal"
        time.sleep(stop.after_ms / 1000)
        start = time.monotonic()
        with stops.throttled(pid) if how == "quota" else stops.suspended(pid):
            time.sleep(stop.for_ms / 1000)
        is_mount = stop.target in self.mounts
        if is_mount:
            self.stopped.append(Period(stop.target, start, time.monotonic()))
        self.stop_counts[f"{'mounts' if is_mount else 'programs'} by {how}"] += 1
