"""Seeded JSON records in awkward spellings, and damaged copies of them."""

import random

OVERFLOW = 2**1024 - 2**970  # the smallest number that rounds to infinity

# Few, alike, and of lengths around the 32 bytes that are compared to predict a key.
_KEYS = [
    *"aaabbbcc",
    *["", "ab", "a.a", "b.a", "a.", ".", "id", "position", "é", 'a":', "a\0", "a\\"],
    *("k" * size + last for size in (4, 5, 12, 13, 27, 28, 29, 40) for last in "xy"),
]
_CHARACTERS = (
    'abcxyz019 .-=|:,{}[]/"\\\0\b\f\n\r\t\x1f\x7f'
    "\x80é\u07ff\u0800日\ud7ff\ue000\uffff\U00010000😀\U0010ffff"
)
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
_NUMBERS = [
    *["0", "-0", "-0.0", "0e0", "0E+999", "1", "3", "4", "-4", "42", "42.0", "4.2e1", "420e-1"],
    *["0.3", "1e6", "1e-30", "1e300", "1e308", "1.7976931348623157e308", "5e-324", "1e-400"],
    *["1e-99999999999999999999", "0.00000000000000000000001"],
    *(str(2**power + step) for power in (53, 63, 64) for step in (-1, 0, 1)),
    str(OVERFLOW - 1),
]
_TIMES = [
    *["1767225600", "1767225600.25", '"1767225600123"', "1767225600123456", "1.7672256e18"],
    *['"2026-01-01T09:00:00+09:00"', '"2024-02-29 23:59:60.1234567Z"', '"20260101t0000-0130"'],
]
_LABELS = ["0", "1", "-1", "1.0", '"1"', "true", "false", '"Yes"', '"NO"']
FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n\r\0\x0b\x0c\x1f\x7f-+.eE019/utZ'),
    *(bytes([byte]) for byte in b"\x80\xbf\xc0\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5\xff"),
    *rb"true false null NaN Infinity \u \ud800 \udc00 \u0000 \ud83d\ude00 e308 e309 e-9".split(),
    *[b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf4\x90\x80\x80", b"\xef\xbb\xbf", b"[" * 63],
    *[b'"a":1,', b'"id":"x",', b'"item":null,', b'"items":[],', b'"context.a":2,'],
]


class Samples:
    """Events that have the parts of an impression, of a page and of a labelled row."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._pick, self._chance = self._random.choice, self._random.random
        self._spaces = 0.0

    def event(self):
        self._spaces = self._pick([0, 0, 0.02, 0.5])
        items = [self._fields(2, self._envelope("id", "position")) for _ in self._some(3)]
        members = [
            *self._envelope("id", "ts", "position", "label"),
            ("context", self._fields(3)),
            ("item", self._fields(3)),
            ("items", self._list(items)),
        ]
        if self._chance() < 0.2:
            key = self._pick(["context", "item", "items", "id", "ts", "item.a", "items.b", "a"])
            members.append((key, self._value(2)))
        if self._chance() < 0.3:
            self._random.shuffle(members)
        return self._spaced(self._object(members)).encode()

    def mutated(self, record):
        for _ in range(self._pick([1, 1, 1, 2, 4])):
            at, other = (self._random.randint(0, len(record)) for _ in range(2))
            new, removed = self._pick(
                [
                    (self._pick(FRAGMENTS), 0),
                    (self._pick(FRAGMENTS), 1),
                    (self._random.randbytes(1), 1),
                    (self._digits(1).encode(), 1),
                    (b"", self._pick([1, 1, 2, 8, len(record)])),
                    (record[other : other + self._random.randint(1, 30)], 0),
                ]
            )
            record = record[:at] + new + record[at + removed :]
        return record

    def _some(self, most):
        return range(self._random.randint(0, most))

    def _spaced(self, text):
        if self._chance() >= self._spaces:
            return text
        before, after = (self._pick(["", " ", " ", "\t", "\r\n", " " * 33]) for _ in range(2))
        return before + text + after

    def _object(self, members):
        pairs = (f"{self._spaced(self._string(key))}:{self._spaced(text)}" for key, text in members)
        return "{" + (",".join(pairs) or self._spaced("")) + "}"

    def _list(self, elements):
        return "[" + (",".join(map(self._spaced, elements)) or self._spaced("")) + "]"

    def _envelope(self, *names):
        usual = {
            "id": [self._string("r" + self._text()), self._digits(self._pick([1, 20]))],
            "ts": _TIMES,
            "position": ["0", "1", "4", "-1", '"2"', "7.0", "1e9", "null"],
            "label": _LABELS,
        }
        return [
            (name, self._pick(usual[name]) if self._chance() < 0.97 else self._value(1))
            for name in names
            if self._chance() < 0.98
        ]

    def _fields(self, depth, others=()):
        keys = [self._pick(_KEYS) for _ in self._some(depth + 1)]
        return self._object([*others, *((key, self._value(depth - 1)) for key in keys)])

    def _value(self, depth):
        sort = self._random.randrange(10 if depth > 0 else 7)
        if sort < 2:
            return self._string(self._text())
        if sort < 5:
            return self._number()
        if sort == 5:
            return self._string(self._pick(["", "", "", "0", "+"]) + self._number())
        if sort == 6:
            return self._pick(["true", "false", "null"])
        if sort == 7:
            return self._list([self._value(depth - 1) for _ in self._some(3)])
        return self._fields(depth)

    def _text(self):
        size = self._pick([0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 65])
        return "".join(self._random.choices(self._pick(["abc019", _CHARACTERS]), k=size))

    def _string(self, text):
        escapes = self._pick([0, 0, 0, 0, 0.3, 1])
        spelt = (
            self._escaped(char) if char < " " or char in '"\\' or self._chance() < escapes else char
            for char in text
        )
        return '"' + "".join(spelt) + '"'

    def _escaped(self, char):
        if char in _SHORT_ESCAPES and self._chance() < 0.7:
            return "\\" + _SHORT_ESCAPES[char]
        units = char.encode("utf-16-be").hex(" ", 2).split()
        return "".join("\\u" + self._pick([unit, unit.upper()]) for unit in units)

    def _digits(self, count):
        return str(self._random.randrange(10 ** (count - 1), 10**count))

    def _number(self):
        if self._chance() < 0.3:
            return self._pick(_NUMBERS)
        count = self._pick([1, 1, 2, 3, 7, 8, 9, 15, 16, 17, 18, 19, 20, 32, 33])
        text = self._pick(["", "", "-"]) + self._pick(["0", *[self._digits(count)] * 4])
        if self._chance() < 0.4:
            zeros = "0" * self._pick([0, 0, 1, 20])
            text += "." + self._pick([zeros + self._digits(count), "5" + zeros, "0" + zeros])
        if self._chance() < 0.2:
            text += self._pick(["e", "E", "e+", "e-", "E-0"]) + self._pick(["0", "2", "18", "270"])
        return text
