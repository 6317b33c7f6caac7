"""Runs and checks one history after another, and keeps the tallies."""

import time
from collections import Counter
from collections.abc import Iterator

from harness import Lab

from .check import Counts, check
from .promises import ALLOWANCES, Delays
from .run import Runner
from .steps import HANG, History
from .text import history_text, table_text, violation_text


class Search:
    """Prints the first violation with its history, and is then over. With keep_going, it prints
    the first of each kind, and only a hang ends it."""

    def __init__(self, histories: Iterator[History], keep_going: bool = False) -> None:
        self.histories, self.keep_going = histories, keep_going
        self.is_over = False
        self.counts = Counts(allowances=Counter(dict.fromkeys(ALLOWANCES, 0)))
        self.scenes: Counter[str] = Counter()
        self.stops: Counter[str] = Counter()
        self.violations: Counter[str] = Counter()  # How many histories had each kind.

    def run(self, lab: Lab, seconds: float, is_local: bool = False) -> None:
        with Runner(lab, is_local) as runner:
            delays, deadline = Delays(runner.stopped), time.monotonic() + seconds
            while not self.is_over and time.monotonic() < deadline:
                delays.forget_before(time.monotonic())
                self._try(next(self.histories), runner, delays, lab.lanes)
            self.stops += runner.stop_counts

    def _try(self, history: History, runner: Runner, delays: Delays, lanes: int | None) -> None:
        events = runner.run(history)
        violations = check(events, delays, self.counts)
        self.scenes[history.scene] += 1
        if not violations:
            return
        self.is_over = not self.keep_going or violations[0].event.error == HANG
        if self.is_over or any(violation.kind not in self.violations for violation in violations):
            print(history_text(history, lanes, events, violations))
        firsts = {violation.kind: violation for violation in reversed(violations)}
        for kind, violation in firsts.items():
            if kind not in self.violations:
                print(f"seed {history.seed}, {lanes} lanes: {violation_text(violation)}",
                      flush=True)
        self.violations.update(firsts.keys())

    def summary(self) -> str:
        return "\n".join([
            table_text("histories", self.scenes),
            table_text("stops", self.stops),
            f"calls, each checked for errors and hangs: {self.counts.calls:,}",
            table_text("results compared with the promises", self.counts.checked),
            table_text("results that had to show another site's change, with none in doubt",
                       self.counts.strict),
            table_text("allowances used", self.counts.allowances),
            table_text("violations, counting each kind once in a history", self.violations)])
