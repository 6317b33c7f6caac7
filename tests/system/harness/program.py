"""A function in a process of its own, which can hold files open while the test breaks things."""

import multiprocessing
import os
import traceback
from collections.abc import Callable
from typing import Any

from .sandbox import SLOWDOWN

Pause = Callable[[], None]


class Program:
    """Runs function(pause). Each pause() waits for the test's go_on(). An exception in the
    function fails the test. Use it in a `with` block, which kills it at the end."""

    def __init__(self, function: Callable[[Pause], Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe()

        def pause() -> None:
            far_end.send((None, None))
            far_end.recv()

        def main() -> None:
            try:
                far_end.send((None, function(pause)))
            except BaseException:
                far_end.send((traceback.format_exc(), None))
            os._exit(0)
        self.process = context.Process(target=main, daemon=True)
        self.process.start()
        far_end.close()

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join(1)  # It may be stuck in a mount until the lab closes.
        self._pipe.close()

    def has_news(self, timeout: float = 0) -> bool:
        return self._pipe.poll(timeout)

    def wait(self, timeout: float = 20) -> Any:
        """Wait for the next pause, or for the function's result."""
        assert self.has_news(timeout * SLOWDOWN), "the program is stuck"
        failure, result = self._pipe.recv()
        assert not failure, failure
        return result

    def go_on(self) -> None:
        self._pipe.send(None)

    def finish(self, timeout: float = 20) -> Any:
        self.go_on()
        return self.wait(timeout)
