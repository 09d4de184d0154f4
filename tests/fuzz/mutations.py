"""Mutated events through the encoder, against orjson and the reference.

python -m tests.fuzz.mutations [COUNT [SEED]]
"""

import json
import sys
from collections import Counter
from itertools import cycle

from tests.encoding import SETUPS, Bench
from tests.json_samples import Samples

_BATCH = 50
_COPIES = 10  # of each event, so that its keys are expected when a damaged copy comes


def run(count=1_000_000, seed=0):
    samples, verdicts = Samples(seed), Counter()
    benches = cycle([Bench(shape, features) for features, shape in SETUPS.values()])
    for done in range(0, count, _BATCH):
        events = [samples.event() for _ in range(_BATCH // _COPIES)]
        records = [samples.mutated(event) for event in events for _ in range(_COPIES)]
        verdicts += next(benches).compare(records[: count - done])
    return verdicts


if __name__ == "__main__":
    totals = run(*map(int, sys.argv[1:]))
    print(json.dumps({"events": totals.total(), **totals}))
