"""A model as a scorer has it, without a scorer's thread."""

from stream_ctr.scoring.mirror import Mirror
from stream_ctr.scoring.served import Served


def load_served(store: str, model: str | None) -> Served:
    """The version that a scorer would serve now."""
    mirror = Mirror(store, model, None, 0.0)
    mirror.start()
    mirror.close()
    mirror.join()
    return mirror.served
