"""The harness itself, where a fault in it would look like one in plaitfs."""

import sys

from harness.process import Daemon

SHOWS_SIGNALS = """
import signal
watched = {signal.SIGTERM, signal.SIGCONT}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
signal.sigwait({signal.SIGTERM})
print("continued" if signal.sigtimedwait({signal.SIGCONT}, 0.2) else "left alone")
"""


def test_only_a_paused_process_is_continued_when_it_is_stopped(tmp_path):
    for outcome in "left alone", "continued":
        daemon = Daemon(tmp_path / outcome)
        daemon.launch([sys.executable, "-c", SHOWS_SIGNALS])
        daemon.wait_for_log("ready")
        if outcome == "continued":
            daemon.pause()
        daemon.stop()
        assert daemon.log == f"ready\n{outcome}\n" and not daemon.faults()
