"""Turns Ctrl-C and SIGTERM into a request to commit and stop."""

import signal

from stream_ctr.training.runtime import Runtime

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stoppable_runtime() -> Runtime:
    """A second signal ends the process at once, which loses nothing either."""
    runtime = Runtime()

    def stop(*_: object) -> None:
        runtime.stopping = True
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        signal.signal(number, stop)
    return runtime
