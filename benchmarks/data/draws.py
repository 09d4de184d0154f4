"""Random draws that the kinds of traffic share."""

import numpy as np

ZIPF_EXPONENT = 1.1


def zipf(random: np.random.Generator, cardinality: int, size: int) -> np.ndarray:
    """Ranks below `cardinality`, by inverting a truncated power law."""
    power = 1 - ZIPF_EXPONENT
    ranks = (1 + random.random(size) * ((cardinality + 1) ** power - 1)) ** (1 / power)
    return ranks.astype(np.uint32) - 1


def scramble(values: np.ndarray, salt: int) -> np.ndarray:
    """A one-to-one mix of 32-bit values, which stands in for a table of millions of entries."""
    mixed = values.astype(np.uint32) + np.uint32((salt + 1) * 0x9E3779B9 % 2**32)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 16)) * np.uint32(0x45D9F3B)
    return mixed ^ (mixed >> 16)


def hidden_weights(values: np.ndarray, salt: int) -> np.ndarray:
    """A fixed weight from -1 to 1 for each distinct value."""
    return scramble(values, salt) / 2**31 - 1


def draw_clicks(random: np.random.Generator, logits: np.ndarray, rate: float) -> np.ndarray:
    """Labels from a logistic model, with the intercept that gives this click rate."""
    odds = np.exp(logits)
    for _ in range(8):
        odds *= rate / np.mean(odds / (1 + odds))
    return random.random(len(odds)) < odds / (1 + odds)
