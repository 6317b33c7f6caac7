"""Real servers, mounts and rails, for the tests and the benchmarks. conftest.py is the guide."""

from .checks import assert_same, fails_with, noise, opened
from .lab import Lab
from .mount import Mount
from .proc import read_each
from .process import (OTHER_USER, USER, Daemon, User, acting_as, forbid_io_uring, plaitfs, run,
                      wait_until)
from .rails import DRIVER, Rail, spare_port
from .sandbox import (BIN, BUILD, IN_GUEST, IWARP, RELEASE_BIN, SLOWDOWN, SOURCE, TRANSPORT,
                      program, strict_nic)
from .server import Server

__all__ = ["BIN", "BUILD", "DRIVER", "IN_GUEST", "IWARP", "OTHER_USER", "RELEASE_BIN", "SLOWDOWN",
           "SOURCE", "TRANSPORT", "USER", "Daemon", "Lab", "Mount", "Rail", "Server", "User",
           "acting_as", "assert_same", "fails_with", "forbid_io_uring", "noise", "opened",
           "plaitfs", "program", "read_each", "run", "spare_port", "strict_nic", "wait_until"]
