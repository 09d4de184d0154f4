"""A shop's events: 10 context and 6 item fields, where clicks depend on how the two match."""

from typing import Any

import numpy as np
import orjson

from benchmarks.data.draws import draw_clicks, hidden_weights, scramble, zipf
from benchmarks.data.logs import START_MS, Chunk, Traffic

Fields = dict[str, Any]

CLICK_RATE = 0.05
USERS = 50_000
ITEMS = 100_000

# The same fields for Vowpal Wabbit. A fixed template is the fastest way from a dict to its text.
VOWPAL_CONTEXT = (
    "|c a%(user)s b%(country)s c%(city)s d%(device)s e%(page)s f%(referrer)s g%(query)s"
    " h%(age)d i%(hour)d j%(visits)d"
)
VOWPAL_ITEM = "|i a%(id)s b%(category)s c%(brand)s d%(stars)d e%(reviews)d f:%(discount).2f"
VOWPAL_CROSSES = ("-q", "ci")


def contexts(random: np.random.Generator, size: int) -> list[Fields]:
    users = zipf(random, USERS, size)
    return _records(
        user=_named("u", users),
        country=_named("country", scramble(users, 0) % 20),
        city=_named("city", scramble(users, 0) % 500),
        device=_named("device", scramble(users, 1) % 4),
        page=_named("page", zipf(random, 12, size)),
        referrer=_named("site", zipf(random, 200, size)),
        query=_named("query", zipf(random, 20_000, size)),
        age=(18 + scramble(users, 2) % 60).tolist(),
        hour=random.integers(24, size=size).tolist(),
        visits=zipf(random, 300, size).tolist(),
    )


def items(numbers: np.ndarray) -> list[Fields]:
    return _records(
        id=_named("sku", numbers),
        category=_named("category", scramble(numbers, 3) % 40),
        brand=_named("brand", scramble(numbers, 4) % 800),
        stars=(1 + scramble(numbers, 5) % 5).tolist(),
        reviews=(scramble(numbers, 6) % 5000 // (1 + scramble(numbers, 7) % 50)).tolist(),
        discount=((1 + scramble(numbers, 8) % 60) / 100).tolist(),
    )


def _named(prefix: str, values: np.ndarray) -> list[str]:
    return [f"{prefix}{value}" for value in values.tolist()]


def _records(**columns: list[Any]) -> list[Fields]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _draw(random: np.random.Generator, numbers: np.ndarray) -> Chunk:
    shown = zipf(random, ITEMS, len(numbers))
    pairs = list(zip(contexts(random, len(numbers)), items(shown), strict=True))
    tastes = np.array([context["age"] * 10 + item["stars"] for context, item in pairs])
    logits = hidden_weights(shown, 9) + hidden_weights(tastes, 10)
    clicked = draw_clicks(random, logits, CLICK_RATE)
    native, joined = [], []
    for number, (context, item), click in zip(numbers.tolist(), pairs, clicked, strict=True):
        event = {"id": f"e{number}", "ts": START_MS + number, "context": context, "item": item}
        native.append(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
        joined.append(f"{1 if click else -1} {VOWPAL_CONTEXT % context} {VOWPAL_ITEM % item}\n")
    return Chunk(b"".join(native), "".join(joined).encode(), clicked)


SHOP = Traffic("shop", _draw)
