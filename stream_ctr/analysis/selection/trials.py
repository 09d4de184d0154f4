"""Runs the real learner on any choice of fields and crosses, from one encoding without crosses."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from stream_ctr.analysis.dataset import Dataset
from stream_ctr.analysis.learning import losses
from stream_ctr.analysis.selection.additive import probabilities
from stream_ctr.analysis.selection.views import Floats, Term
from stream_ctr.compiled.jit import kernel
from stream_ctr.config import ModelSettings
from stream_ctr.examples import MAX_FEATURES, Examples, Records
from stream_ctr.learner.formulas import WIDTH, table_rows
from stream_ctr.learner.frozen import Frozen
from stream_ctr.learner.learner import Learner

POSITION = ("position",)
_BATCH_SLOTS = 1 << 20
_SHUFFLES = 5
_NONE = -1


def standard_error(differences: Floats) -> float:
    return float(differences.std() / np.sqrt(len(differences)))


def learn(
    data: Dataset, terms: Collection[Term], settings: ModelSettings
) -> tuple[Learner, Floats]:
    """With each row's prediction from before it was learned."""
    bits = settings.features.bits
    learner = Learner(settings.learner, np.zeros((table_rows(bits), WIDTH)), (0, 0, 0))
    batches = _batches(data, {*terms, POSITION}, 1 << bits)
    return learner, np.concatenate([learner.learn(batch) for batch in batches])


def predict(model: Frozen, data: Dataset, terms: Collection[Term]) -> Floats:
    """From the weights of these terms alone."""
    batches = _batches(data, terms, model.weights.shape[1] - 1)
    return np.concatenate([model.predict(batch) for batch in batches])


def permutation_importance(
    earlier: Dataset, later: Dataset, terms: set[Term], settings: ModelSettings, pool: Executor
) -> dict[Term, float]:
    """The rise in later loss when what a term and its crosses add is shuffled among the rows."""
    model = learn(earlier, terms, settings)[0].freeze()
    whole = predict(model, later, {*terms, POSITION})
    logits, loss = logit(whole), losses(whole, later.labels).mean()
    orders = [np.random.default_rng(seed).permutation(len(later)) for seed in range(_SHUFFLES)]

    def rise(term: Term) -> float:
        own = logit(predict(model, later, [other for other in terms if {*term} <= {*other}]))
        shuffled = (probabilities(logits - own + own[order]) for order in orders)
        return float(np.mean([losses(chances, later.labels) for chances in shuffled]) - loss)

    return dict(zip(terms, pool.map(rise, terms), strict=True))


def _batches(data: Dataset, terms: Collection[Term], slots_in_table: int) -> Iterator[Examples]:
    """Each batch is good until the next is asked for."""
    index = {name: place for place, name in enumerate(data.fields)}
    kept = np.array([(name,) in terms for name in data.fields])
    crosses = [[index[name] for name in term] for term in sorted(terms) if len(term) == 2]
    pairs = np.array(crosses, np.int64).reshape(-1, 2)
    rows, owners = data.examples.rows.copy(), data.terms["first"]
    out = Examples(rows, np.empty(_BATCH_SLOTS, np.uint32), np.empty(_BATCH_SLOTS))
    links = np.empty(len(kept), np.int64), np.empty(MAX_FEATURES, np.int64)
    source, places = (data.examples, owners, data.cells, data.cell_counts), np.zeros(4, np.int64)
    while (first := places[0]) < len(rows):
        slots, values = _rewrite(*source, kept, pairs, slots_in_table - 1, *links, places, out)
        yield Examples(rows[first : places[0]], out.slots[:slots], out.values[:values])


@kernel
def _rewrite(
    examples: Examples,
    owners: NDArray[np.uint16],
    cells: Records,
    cell_counts: NDArray[np.int32],
    kept: NDArray[np.bool_],
    pairs: NDArray[np.int64],
    mask: int,
    last_cell: NDArray[np.int64],
    cell_before: NDArray[np.int64],
    places: Any,
    out: Examples,
) -> tuple[int, int]:
    """Fill `out` from `places`: the next row, slot, value and cell. Returns its slots and values.

    Crosses hash to other slots than the encoder's, which changes only which of them collide.
    """
    row, slot, value, cell = places[0], places[1], places[2], places[3]
    written = values = 0
    while row < len(examples.rows) and written + MAX_FEATURES <= len(out.slots):
        old, new, start = examples.rows[row], out.rows[row], written
        for index in range(slot, slot + old["plain"]):
            out.slots[written] = examples.slots[index]
            written += kept[owners[index]]
        new["plain"] = written - start
        slot += old["plain"]
        for _ in range(old["linear"]):
            out.slots[written], out.values[values] = examples.slots[slot], examples.values[value]
            written, values = written + kept[owners[slot]], values + kept[owners[slot]]
            slot, value = slot + 1, value + 1
        new["linear"] = written - start - new["plain"]
        if len(pairs):
            for field in range(len(last_cell)):
                last_cell[field] = _NONE
            for index in range(cell_counts[row]):
                field = cells[cell + index]["field"]
                cell_before[index], last_cell[field] = last_cell[field], index
        for pair in range(len(pairs)):
            one = last_cell[pairs[pair, 0]]
            while one != _NONE:
                other, key = last_cell[pairs[pair, 1]], np.int64(cells[cell + one]["key"]) << 32
                while other != _NONE and written - start < MAX_FEATURES:
                    mixed = (key | np.int64(cells[cell + other]["key"])) * 0x2545F4914F6CDD1D
                    out.slots[written] = mixed >> 36 & mask
                    written, other = written + 1, cell_before[other]
                one = cell_before[one]
        new["crossed"] = written - start - new["plain"] - new["linear"]
        row, cell = row + 1, cell + cell_counts[row]
    places[0], places[1], places[2], places[3] = row, slot, value, cell
    return written, values
