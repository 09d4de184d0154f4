"""Events shaped like Criteo's display-advertising logs: 13 counts and 26 hashed categories."""

from string import ascii_lowercase

import numpy as np

from benchmarks.data.columns import Lines, decimal, hexadecimal
from benchmarks.data.draws import draw_clicks, hidden_weights, scramble, zipf
from benchmarks.data.logs import START_MS, Chunk, Traffic

CLICK_RATE = 0.035
# Each count's median and the share of events without it. The first opens the JSON object, so it is
# never missing.
COUNTS = (
    (3, 0), (1, 0.45), (6, 0.2), (4, 0.2), (2800, 0.03), (32, 0.2), (3, 0.04), (7, 0), (38, 0.04),
    (1, 0.45), (1, 0.04), (0.5, 0.75), (4, 0.2),
)  # fmt: skip
# Each category's cardinality and the share of events without it.
CATEGORIES = (
    (1500, 0), (580, 0), (10_000_000, 0.03), (2_200_000, 0.03), (300, 0), (24, 0.12), (12_500, 0),
    (630, 0), (3, 0), (93_000, 0), (5700, 0), (8_300_000, 0.03), (3200, 0), (27, 0), (15_000, 0),
    (5_500_000, 0.03), (10, 0), (5600, 0), (2200, 0.44), (4, 0.44), (7_000_000, 0.03), (18, 0.76),
    (15, 0), (290_000, 0.03), (105, 0.44), (140_000, 0.44),
)  # fmt: skip


def _draw(random: np.random.Generator, numbers: np.ndarray) -> Chunk:
    size = len(numbers)
    logits = np.zeros(size)
    native = Lines(size)
    native.add('{"id":"e', decimal(numbers), '","ts":', decimal(START_MS + numbers), ',"context":')
    tokens = []

    for field, (median, missing) in enumerate(COUNTS):
        present = random.random(size) >= missing if missing else None
        counts = random.lognormal(np.log(median), 1.4, size).astype(np.uint32)
        effect = (-1) ** field * 0.12 * np.log((counts + 1) / (median + 1))
        logits += effect if present is None else effect * present
        text = decimal(counts)
        native.add(f'{"," if field else "{"}"I{field + 1}":', text, where=present)
        # As a token ("e2800"), a count is shorter than as a value ("e:2800") and is learned better.
        tokens.append((f" {ascii_lowercase[field]}", text, present))

    for field, (cardinality, missing) in enumerate(CATEGORIES):
        present = random.random(size) >= missing if missing else None
        values = scramble(zipf(random, cardinality, size), field)
        effect = 0.35 * hidden_weights(values, field)
        logits += effect if present is None else effect * present
        text = hexadecimal(values)
        native.add(f',"C{field + 1}":"', text, '"', where=present)
        # Fields have their own values, so these need no name.
        tokens.append((" ", text, present))
    native.add("}}\n")

    clicked = draw_clicks(random, logits, CLICK_RATE)
    joined = Lines(size)
    joined.add("-", where=~clicked)
    joined.add("1 |")
    for prefix, text, present in tokens:
        joined.add(prefix, text, where=present)
    joined.add("\n")
    return Chunk(bytes(native), bytes(joined), clicked)


CRITEO = Traffic("criteo", _draw)
