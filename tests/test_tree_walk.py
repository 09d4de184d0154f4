"""Our walk of the trees against LightGBM's own, and what is refused as a stored forest."""

import random

import numpy as np
import pytest

from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.trees.boosting import matrix_of
from stream_ctr.analysis.trees.combining import Leafy
from stream_ctr.analysis.trees.study import Wanted
from stream_ctr.config import FeatureSettings, ModelSettings
from stream_ctr.errors import CorruptModelError
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.forest import NO_INPUT, NODE, SHARED, Forest, Input, read_forest
from stream_ctr.features.records import pack
from stream_ctr.scoring.leaf_names import leaf_name
from tests.events import IMPRESSION
from tests.tree_tools import grown_from, labelled_logs

FIELDS = {
    "context.scaled": {"kind": "linear", "mean": 10, "scale": 4, "clip": 2},
    "context.zone": {"kind": "category"},
    "context.gappy": {"missing": True},
    "context.banded": {"kind": "number", "edges": [1, 2]},
}
TINY = float(np.float32(1e-35))
AWKWARD = [
    *(None, "", "text", "12.5", True, [], [3, -3], ["red", 1], {"under": 5}, [None, 2], "unseen"),
    *(0, -0.0, 5e-324, -1e-40, TINY, -TINY, 1.1e-35, -1.1e-35, 3.4e38, 1e39, -1e39, 1.7e308, 2**63),
]


def row(chance):
    context = {
        "signed": chance.choice([0, 0, chance.gauss(0, 1), chance.gauss(0, 1)]),
        "gappy": chance.choice([None, chance.randrange(30)]),
        "vast": chance.choice([None, -1, 1, 1, 1]) and 10 ** chance.uniform(-60, 60),
        "scaled": chance.uniform(0, 20),
        "banded": chance.uniform(0, 3),
        "zone": chance.randrange(12),
        "colours": chance.sample(["red", "green", "blue", "grey", "pink"], chance.randrange(3)),
    }
    item = {"id": chance.choice([7, 7, 8, 8, chance.randrange(1000)]), "size": chance.random()}
    signs = [
        context["signed"] < 0,
        context["signed"] > 0 and context["gappy"] is None,
        context["vast"] is None or context["vast"] > 1e20,
        context["scaled"] > 13 and context["banded"] < 1.5,
        context["zone"] % 3 == 0,
        context["colours"][:1] == ["red"],
        *[item["id"] == 7 and int(item["size"] * 6) % 2 == context["zone"] % 2] * 4,
    ]
    return {"context": context, "item": item, "y": chance.random() < 0.03 + 0.13 * sum(signs)}


@pytest.mark.parametrize("wanted", [Wanted(40, 24), Wanted(12, 8, "item.id", 5)])
def test_the_encoder_reaches_lightgbms_own_leaves(wanted):
    chance = random.Random(1)
    grown = grown_from([row(chance) for _ in range(6000)], wanted, fields=FIELDS)
    forest, converted = read_forest(grown.features.forest), grown.converted
    assert len(forest.inputs) >= 8
    assert (forest.owners != SHARED).any() == bool(wanted.per_item)

    rows = [row(chance) for _ in range(300)] + [{"y": 0}]
    for field, bounds, labels in forest.inputs:
        side, name = field.split(".")
        at = np.float32([] if labels else bounds.clip(-3e38, 3e38))
        near = np.concatenate([at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf)]).tolist()
        edges = [*near, *([] if labels else bounds.tolist())]
        edges = [4 * edge + 10 for edge in edges] if name == "scaled" else edges
        for value in (*AWKWARD, *edges) * 6:
            rows.append(row(chance))
            rows[-1][side][name] = value
    logs = labelled_logs("awkward.jsonl", rows, fields=FIELDS)
    plain, _ = load_dataset(logs, logs.config, by_field=True)
    ours, _ = load_dataset(logs, ModelSettings(features=grown.features), by_field=True)
    assert len(ours) == len(plain) == len(rows)

    # `Leafy` adds the slots of `pred_leaf`'s leaves to examples that were encoded without trees.
    (theirs,) = Leafy.of(plain, converted, 20).examples(grown.report["leaf_value"])
    assert np.array_equal(ours.examples.rows["linear"], theirs.rows["linear"])
    assert np.array_equal(ours.examples.slots, theirs.slots)
    assert np.array_equal(ours.examples.values, theirs.values)
    leaves = converted.leaves(matrix_of(plain, converted.boosted.inputs))
    assert (ours.terms["first"] == ours.fields.index("trees")).sum() == (leaves >= 0).sum()
    assert len(np.unique(leaves)) > 0.9 * forest.is_leaf.sum()


def small_forest():
    """price <= 5, and if not, whether the colour is other than red."""
    nodes = np.zeros(5, NODE)
    nodes["left"], nodes["input"][2], nodes["value"] = [1, 1, 3, 3, 4], 1, 1
    nodes["goes_right"][0, 0], nodes["goes_right"][2] = 0b10, [0b1111_1110] + [0xFF] * 31
    inputs = [
        Input("item.price", np.array([5.0]), None),
        Input("item.colour", np.array([1.0, 2.0]), ["red", "blue"]),
    ]
    return Forest(inputs, NO_INPUT, np.array([SHARED], np.int16), nodes)


def test_a_leaf_is_named_by_its_conditions():
    forest = read_forest(small_forest().to_bytes())
    assert [leaf_name(forest, leaf, lambda _, number: number) for leaf in (1, 3, 4)] == [
        "tree 1: item.price <= 5 or missing",
        "tree 1: item.price > 5 & item.colour=red",
        "tree 1: item.price > 5 & item.colour!=red",
    ]


@pytest.mark.parametrize(
    ("column", "node", "value"),
    [
        *(("left", node, left) for node, left in ((0, 4), (0, -1), (2, 1), (2, 2**31 - 1), (3, 0))),
        *(("input", 0, 2), ("input", 1, -1), ("value", 1, np.nan), ("goes_right", 4, 1)),
    ],
)
def test_nodes_that_lead_astray_are_refused(column, node, value):
    forest = small_forest()
    forest.nodes[column][node] = value
    with pytest.raises(CorruptModelError, match="trees are damaged"):
        read_forest(forest.to_bytes())


def test_any_damaged_byte_is_refused_or_still_ends_at_a_leaf():
    stored, refused = small_forest().to_bytes(), 0
    events = pack([b'{"id":1,"ts":1767225600,"item":{"price":%d}}' % price for price in (1, 9)])
    for at in range(1, len(stored)):
        with pytest.raises(CorruptModelError):
            read_forest(stored[:at])
        for flip in (1, 0x80):
            damaged = stored[:at] + bytes([stored[at] ^ flip]) + stored[at + 1 :]
            try:
                encoder = Encoder(FeatureSettings().with_forest(damaged), IMPRESSION)
            except CorruptModelError:
                refused += 1
                continue
            (encoded,) = encoder.encode_all(events, inspect=True)
            assert read_forest(damaged).is_leaf[encoded.sightings["key"][1::2]].all()
    assert refused > len(stored)
