import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import orjson
import pytest
import vowpalwabbit

from stream_ctr.config import LearnerSettings
from stream_ctr.examples import EXAMPLE, MAX_FEATURES, UNLABELLED, Examples
from stream_ctr.features.records import pack
from stream_ctr.learner.formulas import WIDTH, N, Rates, Z, table_rows, weight
from stream_ctr.learner.learner import Learner
from tests.encoding import ROW, Bench
from tests.reference.encoder import Example
from tests.reference.ftrl import BIAS, Ftrl, emphasised, vectors

BITS = 8


def example(label, plain=(), linear=(), crossed=()):
    return Example(0, 0, 0, label, list(plain), list(linear), list(crossed))


def random_examples(count, *, most_crossed=30):
    """No slot occurs twice in one example. Later ones are longer, which the scaling must ignore."""
    chance, examples = random.Random(0), []
    for index in range(count):
        plain = chance.sample(range(40), chance.randint(0, 6 if index < 1000 else 20))
        linear = [(slot, chance.uniform(-3, 3)) for slot in range(40, chance.randint(40, 43))]
        crossed = chance.sample(range(50, 1 << BITS), chance.randint(0, most_crossed))
        label = int(chance.random() < (0.6 if any(slot < 5 for slot in plain) else 0.1))
        examples.append(example(label, plain, linear, crossed))
    return examples


def as_arrays(examples):
    rows = np.zeros(len(examples), EXAMPLE)
    rows["label"] = [one.label for one in examples]
    for part in ("plain", "linear", "crossed"):
        rows[part] = [len(getattr(one, part)) for one in examples]
    slots = [s for e in examples for s in (*e.plain, *(slot for slot, _ in e.linear), *e.crossed)]
    values = [value for one in examples for _, value in one.linear]
    return Examples(rows, np.array(slots, np.uint32), np.array(values, np.float64))


def new_learner(**settings):
    return Learner(LearnerSettings(**settings), np.zeros((table_rows(BITS), WIDTH)), (0, 0, 0))


def learned_bits(batches):
    learner = new_learner()
    probabilities = np.concatenate([learner.learn(batch) for batch in batches])
    return probabilities.tobytes(), learner.table.tobytes()


@pytest.mark.parametrize("most_crossed", [0, 3, 30])
@pytest.mark.parametrize(
    "settings",
    [{}, {"l1": 0, "l2": 0}, {"l1": 1.5, "l2": 0}, {"l1": 0, "l2": 20}, {"alpha": 0.05, "beta": 0}],
    ids=str,
)
def test_predictions_and_state_agree_with_the_paper(settings, most_crossed):
    examples = random_examples(1200, most_crossed=most_crossed)
    learner, paper = new_learner(**settings), Ftrl(**LearnerSettings(**settings).model_dump())
    expected = [
        paper.step(emphasised(x, paper), one.label)
        for x, one in zip(vectors(examples), examples, strict=True)
    ]
    np.testing.assert_allclose(learner.learn(as_arrays(examples)), expected, rtol=1e-7)
    state = [(paper.z[slot], paper.n[slot]) for slot in [*range(1 << BITS), BIAS]]
    np.testing.assert_allclose(learner.table[:, [Z, N]], state, atol=1e-6)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.02, 0.1), (1, 5)])
def test_predictions_agree_with_vowpal_wabbit(l1, l2):
    examples, settings = random_examples(1200), {"alpha": 0.2, "beta": 0.3, "l1": l1, "l2": l2}
    paper = Ftrl(**settings)  # only to work out the feature values
    peer = vowpalwabbit.Workspace(
        f"--ftrl --ftrl_alpha {paper.alpha} --ftrl_beta {paper.beta} --l1 {l1} --l2 {l2} "
        "--loss_function logistic --link logistic --noconstant --quiet"
    )
    expected = []
    for base, one in zip(vectors(examples), examples, strict=True):
        x = emphasised(base, paper)
        paper.step(x, one.label)
        # It takes a name that is a number as the slot itself, so nothing collides.
        features = " ".join(f"{1 << BITS if i == BIAS else i}:{value}" for i, value in x.items())
        parsed = peer.parse(f"{2 * one.label - 1} | {features}")
        peer.learn(parsed)
        expected.append(parsed.get_simplelabel_prediction())
        peer.finish_example(parsed)
    peer.finish()
    found = new_learner(**settings).learn(as_arrays(examples))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_served_weights_give_the_next_prediction():
    *examples, last = random_examples(1200)
    learner = new_learner()
    learner.learn(as_arrays(examples))
    table = learner.table
    served = weight(table[:, Z], np.sqrt(table[:, N]), Rates.of(LearnerSettings()))
    *_, x = vectors([*examples, last])
    logit = sum(value * served[-1 if i == BIAS else i] for i, value in x.items())
    np.testing.assert_allclose(learner.learn(as_arrays([last])), [1 / (1 + np.exp(-logit))])


def test_emphasis_stops_growing_with_the_weight():
    learner, paper = new_learner(), Ftrl(**LearnerSettings().model_dump())
    for slot, z in ((1, -60.0), (2, 50.0)):
        learner.table[slot, [Z, N]] = paper.z[slot], paper.n[slot] = z, 4.0
    assert min(paper.weight(1), -paper.weight(2)) > 2
    examples = [example(0, plain=[1, 2])]
    expected = [paper.step(emphasised(x, paper), 0) for x in vectors(examples)]
    np.testing.assert_allclose(learner.learn(as_arrays(examples)), expected)


@pytest.mark.parametrize("rate", [0.002, 0.25])
@pytest.mark.parametrize("fields", [3, 90])
def test_default_settings_make_little_of_pure_noise(fields, rate):
    chance, count = np.random.default_rng(0), 50_000
    rows = np.zeros(count, EXAMPLE)
    rows["plain"], rows["label"] = fields, chance.random(count) < rate
    slots = 2 * np.arange(fields) + chance.integers(2, size=(count, fields))
    found = new_learner().learn(Examples(rows, slots.astype(np.uint32).ravel(), np.empty(0)))
    clicks = rows["label"]

    def loss(probabilities):
        return -np.log(np.where(clicks, probabilities, 1 - probabilities)).mean()

    assert loss(found) < 1.06 * loss(clicks.mean())
    assert found.mean() == pytest.approx(clicks.mean(), rel=0.1)


@pytest.mark.parametrize("size", [1, 7, 999])
def test_any_batch_size_gives_the_same_bits(size):
    examples = random_examples(1200)
    batches = [as_arrays(examples[at : at + size]) for at in range(0, len(examples), size)]
    assert learned_bits([as_arrays([]), *batches]) == learned_bits([as_arrays(examples)])


@pytest.mark.parametrize("stop", [500, 1100])
def test_a_learner_made_from_saved_state_carries_on_with_the_same_bits(stop):
    examples, first = random_examples(1200), new_learner()
    first.learn(as_arrays(examples[:stop]))
    second = Learner(LearnerSettings(), first.table.copy(), first.warm_up.tolist())
    second.learn(as_arrays(examples[stop:]))
    assert second.table.tobytes() == learned_bits([as_arrays(examples)])[1]


def test_any_key_order_gives_the_same_bits_even_where_slots_collide():
    def learn_in_order(seed):
        chance, shuffle, records = random.Random(0), random.Random(seed).sample, []
        for _ in range(300):
            members = [(name, chance.choice(["x", 7, 0.3, [1, 1, 90]])) for name in "abcdefghij"]
            members.append(("label", chance.random() < 0.3))
            records.append(orjson.dumps(dict(shuffle(members, len(members)))))
        bench = Bench(ROW, bits=BITS, fields={"context.b": {"kind": "linear"}})
        return learned_bits(batch.examples for batch in bench.encoder.encode_all(pack(records)))

    assert learn_in_order(1) == learn_in_order(2)


def test_unlabelled_examples_are_passed_over():
    examples = random_examples(200)
    mixed = [one._replace(label=UNLABELLED) if at % 2 else one for at, one in enumerate(examples)]
    assert learned_bits([as_arrays(mixed)]) == learned_bits([as_arrays(examples[::2])])


def test_a_slot_that_occurs_twice_gets_both_updates():
    learner = new_learner(half_life=0)
    learner.learn(as_arrays([example(1, plain=[1, 1, 2])]))
    assert learner.table[1].tolist() == (2 * learner.table[2]).tolist() != [0, 0]


def test_changed_slots_are_given_once_in_order_with_the_bias():
    learner = new_learner()
    learner.learn(
        as_arrays([example(1, [255, 63], [(64, 1.0)], [31, 0]), example(UNLABELLED, [9])])
    )
    assert learner.take_changed_slots().tolist() == [0, 31, 63, 64, 255, 1 << BITS]
    assert learner.take_changed_slots().tolist() == []


def test_the_learner_also_runs_as_plain_python():
    code = (
        "from tests.test_learner import *\n"
        "learner = new_learner()\n"
        "learner.learn(as_arrays([example(1, range(256))]))\n"
        "print(len(learner.take_changed_slots()))"
    )
    finished = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.stdout == "257\n", finished.stderr


@pytest.mark.parametrize("alpha", [1e-6, 1000])
@pytest.mark.parametrize("penalty", [0, 5e-324, 1e308])
def test_state_stays_finite_under_extreme_settings_and_values(alpha, penalty):
    chance = random.Random(0)
    extremes = [
        {"plain": [1] * MAX_FEATURES},
        {"linear": [(2, 1000.0)] * MAX_FEATURES},
        {"linear": [(2, 1e-45), (3, -0.0), (4, -1000.0), (5, 1e-30)]},
        {"crossed": [1, 2, 3]},
        {},
    ]
    examples = [example(chance.randrange(2), **chance.choice(extremes)) for _ in range(60)]
    learner = new_learner(alpha=alpha, beta=penalty, l1=penalty, l2=penalty)
    probabilities = np.concatenate([learner.learn(batch) for batch in [as_arrays(examples)] * 20])
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert np.isfinite(learner.table).all()
    assert (learner.table[:, N] >= 0).all()
