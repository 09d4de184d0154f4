"""The encoder reads JSON as orjson does, however it is spelt."""

import json
import os
import random
import subprocess
import sys
from itertools import permutations, product
from pathlib import Path

import numpy as np
import orjson
import pytest

from stream_ctr.features import problems
from stream_ctr.features.records import SPARE_BYTES, split_lines
from tests.encoding import SETUPS, Bench
from tests.json_samples import OVERFLOW, Samples


@pytest.fixture
def bench():
    return Bench(bits=28)


def with_context(context):
    context = context if isinstance(context, bytes) else context.encode()
    return b'{"id":"r1","ts":1767225600,"item":{"i":1},"context":%s}' % context


def with_value(value):
    return with_context(b'{"v":%s}' % (value if isinstance(value, bytes) else value.encode()))


@pytest.mark.parametrize("setup", SETUPS)
def test_generated_events_get_the_features_of_the_reference(setup):
    features, shape = SETUPS[setup]
    samples = Samples(setup)
    verdicts = Bench(shape, features).compare([samples.event() for _ in range(600)])
    assert verdicts["accepted"] > 300
    assert not verdicts["invalid"]


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 6000),
        ({"NUMBA_BOUNDSCHECK": "1"}, 3000),
        ({"NUMBA_DISABLE_JIT": "1"}, 250),
    ],
    ids=["compiled", "bounds checked", "not compiled"],
)
def test_mutated_events_are_judged_as_orjson_and_the_reference_judge_them(variables, count):
    finished = subprocess.run(
        [sys.executable, "-Werror::RuntimeWarning", "-m", "tests.fuzz.mutations", str(count), "1"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    totals = orjson.loads(finished.stdout)
    assert totals["events"] == count
    assert min(totals["accepted"], totals["invalid"]) > count / 20


def test_every_prefix_of_an_event_is_refused_and_spares_its_neighbour(bench):
    whole = with_value(r'[true,false,null,-1.5e+3,"é\ud83d\ude00\n",{"a":{}}]')
    records = [part for size in range(len(whole)) for part in (whole[:size], whole[size:], whole)]
    verdicts = bench.compare(records)
    assert verdicts == {"accepted": len(whole) + 1, "invalid": 2 * len(whole) - 1}


def test_only_four_bytes_are_white_space(bench):
    places = [b'%s{"a":1}', b'{%s"a":1}', b'{"a"%s:1}', b'{"a":%strue}', b'{"a":[[]%s]}', b"{}%s"]
    records = [with_context(place % bytes([byte])) for place in places for byte in range(256)]
    assert bench.compare(records)["accepted"] == 4 * len(places)


def test_every_short_run_of_punctuation_is_judged_as_orjson_judges_it(bench):
    tokens = ["{", "}", "[", "]", ",", ":", '"a"', "1"]
    runs = ("".join(run) for size in range(5) for run in product(tokens, repeat=size))
    assert bench.compare([with_value(run) for run in runs])["accepted"] > 5


@pytest.mark.parametrize(
    "record", [b"[]", b"1", b'"a"', b"null", b"{}{}", b"\xef\xbb\xbf{}", b"{}\0"]
)
def test_a_record_that_is_not_one_object_is_bad_json(bench, record):
    assert bench.problem(record) == problems.BAD_JSON


def test_every_form_of_utf8_is_judged_as_orjson_judges_it(bench):
    seconds = b"\x22\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0"
    tails = [b"", b"a", b"\x80", b"\xbf", b"\xc0", b"\x80\xbf", b"\xbfa", b"\x80\x80\x80"]
    texts = [bytes(start) + tail for start in product(range(0x7F, 256), seconds) for tail in tails]
    verdicts = bench.compare([with_value(b'"%s"' % text) for text in texts])
    assert verdicts["accepted"] > 500


def test_only_the_escapes_of_json_are_accepted(bench):
    assert bench.compare([with_value(b'"\\%c"' % byte) for byte in range(256)])["accepted"] == 8
    digits = [with_value(b'"\\u00%c0"' % byte) for byte in range(256)]
    assert bench.compare(digits)["accepted"] == 22


def test_a_surrogate_is_accepted_only_in_a_pair(bench):
    units = [r"\ud7ff", r"\ud800", r"\uDBFF", r"\udc00", r"\uDFFF", r"\ue000", "", r"\n", "dc00"]
    records = [with_value(f'"{one}{other}"') for one, other in product(units, repeat=2)]
    assert bench.compare(records)["accepted"] == 5 * 5 + 2 * 2


@pytest.mark.parametrize("char", '/"\n\x7f\x80\u07ff\u0800\uffff\U00010000\U0010ffff')
def test_escaped_and_raw_text_agree_wherever_the_character_stands(bench, char):
    texts = ["x" * size + char + "y" for size in range(70)]
    raw = [with_context(orjson.dumps({text: text})) for text in texts]
    escaped = [with_context(json.dumps({text: text}).replace("/", "\\/")) for text in texts]
    assert bench.encode(raw) == bench.encode(escaped)
    assert bench.compare(raw) == {"accepted": len(texts)}


def test_every_short_spelling_of_a_number_is_read_as_the_reference_reads_it(bench):
    spellings = ["".join(run) for size in range(1, 5) for run in product("-+.e05", repeat=size)]
    records = [with_value(form % text) for text in spellings for form in ("%s", '"%s"')]
    assert bench.compare(records)["accepted"] > len(spellings)


def test_integers_of_every_length_keep_all_their_digits():
    digits = "9876543210" * 7
    numbers = [sign + digits[:size] for size in range(1, 70) for sign in ("", "-")]
    numbers += [str(2**power + step) for power in (53, 63, 64) for step in (-1, 0, 1)]
    bench = Bench(bits=28, fields={"context.v": {"kind": "category"}})
    records = [with_value(number) for number in numbers]
    assert bench.compare(records) == {"accepted": len(numbers)}
    assert len({tuple(examples[0].plain) for _, examples in bench.encode(records)}) == len(numbers)


@pytest.mark.parametrize(
    "form",
    ["{}", "-{}", "{}.999", "{}0e-1", "0.{}e309", "0.000{}E+312", "{}e0000000000000000000000"],
)
def test_a_number_is_refused_from_where_it_would_round_to_infinity(form):
    bench = Bench(fields={"context.v": {"kind": "category"}})
    records = [with_value(form.format(number)) for number in (OVERFLOW - 1, OVERFLOW)]
    assert [problem for problem, _ in bench.encode(records)] == [
        problems.ACCEPTED,
        problems.BAD_JSON,
    ]
    assert bench.compare(records) == {"accepted": 1, "invalid": 1}


def test_huge_exponents_are_judged_as_orjson_judges_them(bench):
    numbers = ["0e" + "9" * 30, "1e-" + "9" * 30, "1e" + "9" * 30, "1e4294967297", "1e309"]
    numbers += ["3" + "0" * 5000 + "e-5000", "0." + "0" * 5000 + "3e5001", f'"{"7" * 400}"']
    assert bench.compare([with_value(number) for number in numbers]) == {
        "accepted": 5,
        "invalid": 3,
    }


@pytest.mark.parametrize(
    ("repeated", "meant"),
    [
        ('{"a":1,"a":2}', '{"a":2}'),
        ('{"a":1,"b":2,"a":null}', '{"b":2}'),
        (r'{"a":1,"\u0061":2,"a" :3}', '{"a":3}'),
        ('{"a":{"b":1,"b":2,"c":3},"a":{"b":4,"b":5}}', '{"a":{"b":5}}'),
        ('{"a":[{"b":1,"b":2},{"b":3}]}', '{"a":{"b":[2,3]}}'),
        ('7,"id":"r2","context":{"a":1},"id":"r1"', '{"a":1}'),
    ],
)
def test_of_a_repeated_key_the_last_stands(bench, repeated, meant):
    assert bench.example(with_context(repeated)) == bench.example(with_context(meant))


def test_dotted_keys_name_the_same_fields_as_nested_ones(bench):
    nested = bench.example(with_context('{"a":{"b":{"c":1}}}'))
    for context in (
        '{"a.b.c":1}',
        '{"a":{"b.c":1}}',
        '{"a.b":[{"c":[[1]]}]}',
        '{},"context.a.b.c":1',
    ):
        assert bench.example(with_context(context)) == nested


def test_key_order_and_white_space_change_nothing(bench):
    members = [("id", "r1"), ("ts", 1767225600), ("position", 2)]
    members += [("context", {"a": 1, "b": [2, "x"]}), ("item", {"a": "y"})]
    records = [
        json.dumps(dict(order), indent=indent).encode()
        for order in permutations(members)
        for indent in (None, "\t")
    ]
    first, *others = bench.encode(records)
    assert first.problem == problems.ACCEPTED
    assert all(other == first for other in others)


def test_keys_that_look_like_the_expected_one_are_told_apart(bench):
    chance = random.Random(0)
    keys = ["k" * size + last for size in range(26) for last in ("", "x", '\\":')]
    records = []
    for key in keys:
        alike = [other for other in keys if abs(len(other) - len(key)) <= 3]
        for _ in range(12):
            colon = chance.choice([":", ":", " :"])
            chosen = chance.choices(alike, k=4)
            members = [f'"{name}"{colon}{index}' for index, name in enumerate(chosen)]
            records += [with_context("{" + ",".join(members) + "}")] * 2
    assert bench.compare(records) == {"accepted": len(records)}


def test_an_expected_key_is_not_taken_for_its_namesake_under_another_parent(bench):
    contexts = ['{"a":{"a":1,"b":2},"b":3}', '{"a":{"a":1},"b":3}', '{"a":[{"a":1},{"b":2}],"b":3}']
    contexts += ['{"a":{},"b":{"b":1}}', '{"a":{"b":1},"a":2,"b":3}', '{"b":1,"a":["a",{"a":2}]}']
    records = [with_context(context) for pair in permutations(contexts, 2) for context in pair]
    assert bench.compare(records) == {"accepted": len(records)}


def test_lines_of_any_length_are_split_at_each_newline():
    lines = [b"x" * size for size in [*range(70), *[0] * 3000, 5000]]
    text = b"".join(line + b"\n" for line in lines)
    raw = split_lines(np.frombuffer(bytearray(text + b"\n" * SPARE_BYTES), np.uint8), len(text))
    assert [raw.record(index) for index in range(len(raw.starts) - 1)] == lines
    assert not raw.data[raw.starts[1:] - 1].any()
