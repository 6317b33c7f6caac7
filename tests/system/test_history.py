"""Random histories keep the promises of docs/consistency.md. history/__init__.py is the guide."""

import ast
import random

import pytest

from history import Search, parse_history, promises, random_histories, run
from history.check import Counts, check
from history.generate import generate
from history.promises import Delays
from history.steps import Event, Period
from history.text import history_text


@pytest.mark.timeout(120)
@pytest.mark.no_bystanders("it has its own, and others would open files behind its back")
def test_random_histories_keep_the_promises(lab, lanes):
    search = Search(random_histories(random.randrange(10**9)))
    search.run(lab, 30)
    print(search.summary())
    assert not search.violations, "save the output for `scripts/soak histories --replay FILE`"
    assert search.counts.strict["With no delay"] and search.counts.strict["After a barrier"]


def test_ext4_keeps_the_promises_with_no_allowance(lab):
    search = Search(random_histories(1))
    search.run(lab, 4, is_local=True)
    assert not search.violations
    assert search.counts.strict and not search.counts.allowances.total()


def history_of(text):
    return parse_history(f"history seed=0 scene=test lanes=1\n{text}\nend")[0]


def test_a_hang_is_a_violation_and_its_history_is_printed(lab, monkeypatch, capsys):
    monkeypatch.setattr(run, "HANG_S", 0.1)
    history = history_of("A1 sleep value=60000\nA1 tell to=B1")
    search = Search(iter([history]), keep_going=True)
    search.run(lab, 10, is_local=True)
    assert list(search.violations) == ["a hang in sleep"]
    assert parse_history(capsys.readouterr().out)[0] == history


def test_a_seed_gives_one_history_which_is_read_back_as_printed():
    for seed in range(200):
        assert parse_history(history_text(generate(seed), 4)) == (generate(seed), 4)


def judge(text, stopped=()):
    """Check a made-up history, and return its kinds of violation and the allowances that it used.

    A line is a step, then perhaps `-> RESULT`. Each takes 1 ms, after the one before it. A step
    `sleep` takes its time, and a line that ends with & lasts until the end of the history.
    """
    events, now = [], 0.0
    for index, line in enumerate(filter(str.strip, text.splitlines())):
        words, _, outcome = line.rstrip(" &").partition(" -> ")
        step, = history_of(words).rounds[0].steps
        error = outcome if outcome.isupper() else ""
        result = ast.literal_eval(outcome) if outcome and not error else step.length
        end = 1000 if line.endswith("&") else now + 0.0009
        events.append(Event(step, (0, index), now, end, result, error))
        now += step.value / 1000 if step.op == "sleep" else 0.001
    counts = Counts()
    violations = check(events, Delays(list(stopped)), counts)
    return [violation.kind for violation in violations], list(counts.allowances)


# The file f has ten bytes of tag 1, and programs on A, B and the server have it open.
START = """
    A1 open fd=f name=f how=rdwr+creat+excl
    A1 write fd=f how=cached length=10 value=1
    A1 close fd=f
    A1 open fd=f name=f how=rdwr
    B1 open fd=f name=f how=rdwr
    L1 open fd=f name=f how=rdwr
"""
WRITE = "A1 write fd=f how=cached length=10 value=2\n"
READ = "B1 read fd=f how=cached length=99"
MAPPED_ROWS = """
    {} write fd=f how={} length=5 value=2
    B1 write fd=f how=mapped offset=5 length=5 value=3
    {} close fd=f
    B1 close fd=f
    L2 open fd=f name=f how=rdonly
    L2 read fd=f how=cached length=99"""
APPENDS = """
    A2 open fd=f name=f how=wronly+append
    B2 open fd=f name=f how=wronly+append
    A2 write fd=f how=append length=4 value=2 &
    B2 write fd=f how=append length=4 value=3
    L1 read fd=f how=cached length=99"""

# The steps, a right result of the last one, a wrong result, and the violation that that is.
DOCTORED = [
    (READ, "[(1, 10)]", "[(9, 10)]", "foreign bytes"),
    (READ, "[(1, 10)]", "[(1, 9)]", "short read"),
    ("A1 ftruncate fd=f &\n" + READ, "[]", "[(0, 10)]", "NUL bytes"),
    (WRITE + "A1 fsync fd=f\n" + READ, "[(2, 10)]", "[(1, 10)]", "old bytes"),
    (WRITE + "A1 sleep value=1100\n" + READ, "[(2, 10)]", "[(1, 10)]", "old bytes"),
    ("A1 write fd=f how=cached offset=10 length=5 value=2\n"
     "A1 write fd=f how=cached offset=15 length=5 value=3\n" + READ,
     "[(1, 10), (2, 5)]", "[(1, 10), (0, 5), (3, 5)]", "NUL bytes"),
    (MAPPED_ROWS.format("A1", "mapped", "A1"), "[(2, 5), (3, 5)]", "[(1, 5), (3, 5)]",
     "lost mapped write"),
    (MAPPED_ROWS.format("L1", "cached", "L1"), "[(2, 5), (3, 5)]", "[(1, 5), (3, 5)]", "old bytes"),
    (APPENDS, "[(1, 10), (3, 4), (2, 4)]", "[(1, 10), (3, 4)]", "lost append"),
    ("A1 truncate name=f length=4\nB1 stat name=f", "(4, 0o666, 7)", "(10, 0o666, 7)", "old size"),
    ("A1 truncate name=f length=40\nB1 seek_end fd=f", "40", "10", "old size"),
    ("A1 chmod name=f value=0o777\nB1 fstat fd=f", "(10, 0o777, 7)", "(10, 0o666, 7)", "old mode"),
    ("A1 setxattr name=f value=5\nB1 getxattr name=f", "5", "0", "old xattr"),
    ("A1 stat name=f -> (10, 0o666, 7)\nB1 stat name=f", "(10, 0o666, 7)", "(10, 0o666, 8)",
     "wrong inode"),
    ("A1 rename name=f to=g\nB1 listdir", "['g']", "['f', 'g']", "old listing"),
    ("A1 unlink name=f\nB1 stat name=f", "ENOENT", "(10, 0o666, 7)", "stat finds a removed name"),
    ("L1 unlink name=f\nB2 open fd=f name=f how=rdonly", "ENOENT", "0",
     "open finds a removed name"),
    ("L1 rename name=f to=g\nB1 stat name=g", "(10, 0o666, 7)", "ENOENT", "stat misses a name"),
    ("B2 open fd=f name=f how=wronly+creat+excl", "EEXIST", "0", "impossible open"),
    ("B1 seek_data fd=f", "0", "ENXIO", "SEEK_DATA skips data"),
    ("B1 getflags fd=f", "0", "ESTALE", "ESTALE from getflags"),
    ("A1 lock fd=f how=posix+exclusive length=5\nB1 lock fd=f how=ofd+shared+try length=5",
     "EAGAIN", "0", "two holders of a lock"),
    ("A1 lock fd=f how=flock+exclusive\nB1 lock fd=f how=ofd+shared+try length=5",
     "0", "EAGAIN", "a free lock is refused"),
    ("A1 insert name=db value=1\nB1 insert name=db value=2\nL1 select name=db", "[1, 2]", "[2]",
     "SQLite loses commits"),
]


@pytest.mark.parametrize("steps, right, wrong, kind", DOCTORED, ids=[row[3] for row in DOCTORED])
def test_a_doctored_result_is_rejected(steps, right, wrong, kind):
    assert judge(f"{START}{steps} -> {right}") == ([], [])
    assert judge(f"{START}{steps} -> {wrong}")[0] == [kind]


def test_a_stopped_mount_is_excused_from_barriers_only_and_for_a_second():
    stopped, closed = [Period("B", 0, 0.005)], f"{START}{WRITE}A1 close fd=f\n"
    old = f"{READ} -> [(1, 10)]"
    assert judge(closed + old, stopped) == ([], [promises.BEHIND])
    assert judge(f"{closed}A1 sleep value=1100\n{old}", stopped)[0] == ["old bytes"]
    assert judge(f"{closed}B1 open fd=f name=f how=rdonly\n{old}", stopped)[0] == ["old bytes"]
    assert judge(closed + old, [Period("C", 0, 0.005)])[0] == ["old bytes"]


@pytest.mark.parametrize("steps, allowance", [
    (f"{WRITE}A1 sleep value=500\n{READ} -> [(1, 10)]", promises.SLOW_NOTICE),
    ("B2 symlink name=s to=f &\nA1 unlink name=f\nB1 stat name=f -> (10, 0o666, 7)",
     promises.BUSY_DIRECTORY),
    ("B2 stat name=f -> ESTALE &\nA1 rename name=f to=g\nA1 rename name=g to=f",
     promises.CHANGED_TWICE)], ids=["notice", "directory", "twice"])
def test_an_allowance_is_counted(steps, allowance):
    assert judge(START + steps) == ([], [allowance])


@pytest.mark.parametrize("steps, kind", [
    ("B1 close fd=f\nB2 symlink name=s to=f &\nA1 unlink name=f\nB1 stat name=f -> (10, 0o666, 7)",
     "stat finds a removed name"),
    ("B2 stat name=f -> ESTALE &\nA1 rename name=f to=g", "ESTALE from stat")],
    ids=["directory", "twice"])
def test_an_allowance_goes_no_further(steps, kind):
    assert judge(START + steps)[0] == [kind]
