"""Tables in which the fields that matter are known."""

from pathlib import Path

import numpy as np
import orjson
from scipy.optimize import brentq
from scipy.special import expit

KINDS = ("category", "normal", "skewed", "count", "numeric id")


def draw_field(random, rows, kind):
    """Its values, and an effect of them that has a standard deviation of 1."""
    if kind in ("category", "numeric id"):
        levels = int(np.exp(random.uniform(np.log(2), np.log(min(5000, rows / 40)))))
        shares = 1 / np.arange(1, levels + 1) ** random.choice([0, 1])
        codes = random.choice(levels, rows, p=shares / shares.sum())
        values = np.char.add("v", codes.astype(str)) if kind == "category" else codes + 1000
        effect = random.normal(size=levels)[codes]
    else:
        hidden = random.normal(size=rows)
        values = {
            "normal": (hidden * random.choice([1, 10])).round(3),
            "skewed": np.exp(hidden + 2).round(2),
            "count": np.exp(hidden + 1).astype(int),
        }[kind]
        effect = (hidden, np.tanh(2 * hidden), np.minimum(hidden**2, 6))[random.integers(3)]
    return values, (effect - effect.mean()) / effect.std()


def planted(seed, rows, fields, useful, strengths=(0.2, 0.7)):
    """The columns, the logits that they give, and the names of those that matter."""
    random = np.random.default_rng(seed)
    chosen = random.choice(fields, useful, replace=False).tolist()
    sizes = dict(zip(chosen, np.geomspace(*strengths, useful), strict=True))
    columns, logits = {}, np.zeros(rows)
    for index in range(fields):
        columns[f"f{index}"], effect = draw_field(random, rows, random.choice(KINDS))
        logits += sizes.get(index, 0) * effect
    return columns, logits, {f"f{index}" for index in chosen}


def draw_labels(logits, rate, seed=0):
    bias = brentq(lambda bias: expit(logits + bias).mean() - rate, -20, 20)
    return (np.random.default_rng([seed, 1]).random(len(logits)) < expit(logits + bias)).astype(int)


def _texts(values):
    values = np.asarray(values)
    if values.dtype.kind in "if" and np.isfinite(values).all():  # many times faster than `str`
        return orjson.dumps(values.tolist()).decode()[1:-1].split(",")
    return map(str, values.tolist())


def write_columns(path, columns):
    cells = map(_texts, columns.values())
    lines = [",".join(columns), *map(",".join, zip(*cells, strict=True))]
    Path(path).write_text("\n".join(lines) + "\n")
    return str(path)
