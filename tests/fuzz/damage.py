"""Ways to damage a stored frame, chosen by a fuzzer's bytes."""

import io
import struct

import orjson
from crc32c import crc32c

from stream_ctr.store.frames import decode_frame, encode_frame

_INTEGERS = [0, 1, -1, 9, 257, 2**31, 2**32 - 1, 2**40, 2**62, 2**63 - 1, -(2**63)]
_WORDS = [
    *(struct.pack("<q", number) for number in _INTEGERS),
    *(struct.pack("<d", number) for number in (-1.0, 1e300, float("inf"), float("nan"))),
]
_VALUES = [
    *_INTEGERS,
    *[2**64 - 1, 0.5, 1e308, None, True, "", "x", "\n", "99999999999-x", [], [[]], [-1, -1, -1]],
    *[{}, {"": None}, {"1": -1}, {"9" * 30: 99}],
]


class Choices:
    def __init__(self, data):
        self.take = io.BytesIO(data).read

    def pick(self, options):
        return options[int.from_bytes(self.take(2), "little") % len(options)]


def edit_bytes(stored, choices):
    at = choices.pick(range(len(stored) + 1))
    word, given = choices.pick(_WORDS), choices.take(choices.pick(range(1, 9)))
    start, new, removed = choices.pick(
        [
            (at, given, len(given)),
            (at, given, 0),
            (at, b"", len(given)),
            (at, b"", len(stored)),
            (at - at % 8, word, len(word)),
        ]
    )
    return stored[:start] + new + stored[start + removed :]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _edit_json(text, choices):
    document = orjson.loads(text)
    container, key = choices.pick(list(_places(document)))
    index = choices.pick(range(len(_VALUES) + 1))
    if index < len(_VALUES):
        container[key] = _VALUES[index]
    else:
        del container[key]
    return orjson.dumps(document)


def _sealed(body):
    return struct.pack("<I", crc32c(body)) + body


def _edit_anywhere(stored, choices):
    return _sealed(edit_bytes(stored[4:], choices))


def _edit_label(stored, choices):
    end = 8 + struct.unpack_from("<I", stored, 4)[0]
    label = _edit_json(stored[8:end], choices)
    return _sealed(struct.pack("<I", len(label)) + label + stored[end:])


def _edit_section(stored, choices):
    frame = decode_frame(stored)
    sections = {name: bytes(body) for name, body in frame.sections.items()}
    name = choices.pick(list(sections))
    if choices.pick(range(8)):
        sections[name] = edit_bytes(sections[name], choices)
    else:
        del sections[name]
    return encode_frame(frame.version, frame.follows, sections)


def _edit_document(stored, choices):
    frame = decode_frame(stored)
    sections = {
        name: _edit_json(body, choices) if name in ("state", "head") else bytes(body)
        for name, body in frame.sections.items()
    }
    return encode_frame(frame.version, frame.follows, sections)


def edit_under_checksum(stored, choices):
    edit = choices.pick([_edit_anywhere, _edit_label, _edit_section, _edit_document])
    return edit(stored, choices)
