"""What `kill` and a closed terminal do to a command."""

import signal
import sys
from collections.abc import Callable
from typing import Any

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def exit_on_signals() -> None:
    """Leaves by an exception, which stops the workers and removes a half-made tree, as Ctrl-C does."""
    on_ending_signals(lambda number, _: sys.exit(128 + number))


def interrupt_on_signals() -> None:
    """Stops the user's code and reports what it did so far, as Ctrl-C does."""
    from opfinder.support.processes import SignalInterrupt

    def interrupt(number: int, _: object) -> None:
        raise SignalInterrupt(number)

    on_ending_signals(interrupt)


def on_ending_signals(handler: Callable[[int, Any], object]) -> None:
    for number in _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)
