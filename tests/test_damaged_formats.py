from collections import Counter

import pytest

from stream_ctr.errors import CorruptModelError
from stream_ctr.store.frames import decode_frame, encode_frame
from tests.fuzz import formats
from tests.fuzz.stored_model import make_stored


@pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning")
def test_a_damaged_model_is_refused_or_else_safe_to_use():
    verdicts = Counter(map(formats.check, formats.seeds(4000)))
    assert verdicts.keys() >= {"raw, refused", "resealed, refused", "resealed, loaded"}


@pytest.mark.parametrize("read", [formats.as_trainer, formats.as_scorer])
def test_a_commit_that_changes_the_size_of_the_table_is_refused(read):
    frame = decode_frame(make_stored()["log/3"])
    sections = {name: bytes(body) for name, body in frame.sections.items()}
    sections["state"] = sections["state"].replace(b'"bits":8', b'"bits":20')
    with pytest.raises(CorruptModelError):
        read(make_stored() | {"log/3": encode_frame(frame.version, frame.follows, sections)})
