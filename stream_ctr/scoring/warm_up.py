"""Compiles all that scoring and ranking can need, so that no call has to."""

from stream_ctr.scoring.ordering import put_in_order
from stream_ctr.scoring.served import Served


def warm_up(served: Served) -> None:
    put_in_order(served.score(b'{"items":[{}]}', explores=True), served.vocabulary.outcomes)
