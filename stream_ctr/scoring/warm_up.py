"""Compiles all that scoring and ranking can need, so that no call has to."""

import logging

from numba.core import event

from stream_ctr.scoring.kernel import score_request
from stream_ctr.scoring.ordering import put_in_order
from stream_ctr.scoring.served import Served

logger = logging.getLogger(__name__)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Numba tells it of each compilation, but not of what is loaded from the cache."""

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] is score_request:
            logger.info("Compiling the scorer, which takes some seconds the first time.")

    def on_end(self, _: event.Event) -> None:
        pass


def warm_up(served: Served) -> None:
    with event.install_listener("numba:compile", _Announcer()):
        put_in_order(served.score(b'{"items":[{}]}', explores=True), served.vocabulary.outcomes)
