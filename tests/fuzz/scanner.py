"""Any bytes through the encoder, against orjson and the reference."""

from tests.encoding import SETUPS, Bench
from tests.json_samples import FRAGMENTS, Samples

WORDS = FRAGMENTS
_BENCHES = [Bench(shape, features) for features, shape in SETUPS.values()]


def seeds():
    samples = Samples(0)
    events = sorted((samples.event() for _ in range(400)), key=len)[:100]
    return [bytes([index]) + event for index, event in enumerate(events)]


def check(data):
    """The first byte picks the settings. The record goes twice, to meet its own keys again."""
    bench = _BENCHES[sum(data[:1]) % len(_BENCHES)]
    (verdict,) = bench.compare([data[1:]] * 2)
    return verdict
