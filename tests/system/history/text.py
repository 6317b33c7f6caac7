"""Prints histories, violations and counts, and reads a printed history back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .steps import Event, History, Round, Step, Stop, Violation


def _step_text(step: Step) -> str:
    fields = [f"{key}={oct(value) if (step.op, key) == ('chmod', 'value') else value}"
              for key, value in step._asdict().items() if value and key not in ("program", "op")]
    return " ".join([step.program, step.op, *fields])


def _result_text(event: Event) -> str:
    if event.error or event.result is None:
        return event.error or "ok"
    if event.step.op == "read":
        return " ".join(f"{tag or 'NUL'}*{count}" for tag, count in event.result) or "nothing"
    if event.step.op in ("stat", "fstat"):
        return "size {} mode {:o} inode {}".format(*event.result)
    return str(event.result)


def violation_text(violation: Violation) -> str:
    return (f"{violation.kind}: {violation.detail}\n"
            f"  promise: {violation.promise}\n"
            f"  call:    {_step_text(violation.event.step)}\n"
            f"  result:  {_result_text(violation.event)}")


def history_text(history: History, lanes: int | None, events: Sequence[Event] = (),
                 violations: Sequence[Violation] = ()) -> str:
    """Comments give each step's start and end in ms, and its result. A read's is TAG*COUNT."""
    taken = {event.place: event for event in events}
    marks = {violation.event.place: f"  <== {violation.kind}" for violation in violations}
    lines = [f"history seed={history.seed} scene={history.scene} lanes={lanes or 0}"]
    for number, round_ in enumerate(history.rounds):
        lines += ["barrier"] if number else []
        lines += ["stop " + " ".join(f"{key}={value}" for key, value in stop._asdict().items())
                  for stop in round_.stops]
        for index, step in enumerate(round_.steps):
            line = f"  {_step_text(step)}"
            if event := taken.get((number, index)):
                start, end = (1000 * (time - events[0].start) for time in (event.start, event.end))
                line = (f"{line:64} # {start:.2f}-{end:.2f} {_result_text(event)}"
                        + marks.get(event.place, ""))
            lines.append(line)
    return "\n".join([*lines, "end"])


def _fields(words: list[str]) -> dict[str, Any]:
    return {key: int(value, 0) if value.lstrip("-")[:1].isdigit() else value
            for key, value in (word.split("=") for word in words)}


def parse_history(text: str) -> tuple[History, int]:
    """The first history in the text, whatever surrounds it, and its lanes."""
    _, header, rest = f"\n{text}".partition("\nhistory seed=")
    if not header:
        raise ValueError('no line begins with "history seed="')
    first, *lines = ("seed=" + rest).splitlines()
    title, rounds = _fields(first.split()), [Round()]
    for words in filter(None, (line.split("#")[0].split() for line in lines)):
        if words == ["end"]:
            return History(title["seed"], title["scene"], rounds), title["lanes"]
        try:
            if words == ["barrier"]:
                rounds.append(Round())
            elif words[0] == "stop":
                rounds[-1].stops.append(Stop(**_fields(words[1:])))
            else:
                rounds[-1].steps.append(Step(words[0], words[1], **_fields(words[2:])))
        except (IndexError, TypeError, ValueError):
            raise ValueError(f"not a step: {' '.join(words)}") from None
    raise ValueError('the history has no line "end"')


def table_text(title: str, counts: Counter[str]) -> str:
    return "\n".join([f"{title}: {counts.total():,}",
                      *(f"  {count:10,}  {name}" for name, count in counts.most_common())])
