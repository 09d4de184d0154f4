"""Exceptions, divided by whose fault they are.

A bad event that we read is no exception: it is counted and set aside, and the rest carries on.
"""


class StreamCtrError(Exception):
    """Base of every error we raise on purpose. The message says what, where and what to do."""


class ConfigError(StreamCtrError):
    """The operator's settings or arguments cannot work."""


class InputError(StreamCtrError):
    """A log or topic as a whole cannot be learned from."""


class RequestError(StreamCtrError, ValueError):
    """The context or items given to a scorer cannot be scored. `where` names the part, if known."""

    def __init__(self, message: str, where: str = "") -> None:
        super().__init__(message)
        self.where = where


class TooLargeError(RequestError):
    """A call to a scorer is past a limit on its size."""


class EventError(StreamCtrError, ValueError):
    """What was given to a producer would not make a valid event. Nothing of it was logged."""


class ModelNotFoundError(StreamCtrError):
    """The store holds no such model, or none that is fit to serve yet."""


class CorruptModelError(StreamCtrError):
    """What the store holds is damaged, or of a format this release does not know."""


class UnavailableError(StreamCtrError):
    """The store or Kafka did not answer, or has no room. Trying again later may work."""


class DeliveryError(StreamCtrError):
    """A producer's events did not reach `topic`. It gave up on `lost` of them, and keeps the rest."""

    def __init__(self, message: str, topic: str = "", lost: int = 0) -> None:
        super().__init__(message)
        self.topic, self.lost = topic, lost


class LeaseLostError(StreamCtrError):
    """Another process has taken over training this model."""


class StoppedError(StreamCtrError):
    """The operator asked us to stop before the work was done. Nothing is lost."""
