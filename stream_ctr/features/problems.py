"""What can be wrong with a record, the limits it must keep to, and how each problem is worded."""

import orjson

from stream_ctr.examples import LEAST_WEIGHT, MAX_FEATURES, MOST_WEIGHT

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_MEMBERS = 20_000  # distinct field names in one record
MAX_PAGE_ITEMS = 10_000  # in one logged event
MAX_PAGE_FEATURES = 2_000_000
MAX_REQUEST_BYTES = 64 << 20
MAX_REQUEST_ITEMS = 100_000

(
    ACCEPTED,
    BLANK,
    BAD_JSON,
    TOO_LARGE,
    TOO_DEEP,
    TOO_MANY_MEMBERS,
    TOO_MANY_FEATURES,
    TOO_MANY_ITEMS,
    NEEDS_OBJECT,
    NEEDS_LIST,
    MISSING_ID,
    BAD_ID,
    MISSING_TIME,
    BAD_TIME,
    MISSING_ZONE,
    BAD_POSITION,
    BAD_LABEL,
    MISSING_TYPE,
    BAD_OUTCOME,
    BAD_OUTCOME_LABEL,
    BAD_WEIGHT,
) = range(21)
NOT_WANTED = -1  # an event of another type, which is nobody's fault

_WORDING = {
    BLANK: "the record is empty",
    TOO_LARGE: f"the event is over the limit of {MAX_RECORD_BYTES:,} bytes",
    TOO_DEEP: f"lists and objects are nested over the limit of {MAX_DEPTH} levels",
    TOO_MANY_MEMBERS: f"there are over {MAX_MEMBERS:,} different field names",
    TOO_MANY_FEATURES: (
        f"it would make over {MAX_FEATURES:,} features, crosses included; "
        "shorten its lists or name fewer crosses"
    ),
    TOO_MANY_ITEMS: (
        f"the page is over the limit of {MAX_PAGE_ITEMS:,} items or {MAX_PAGE_FEATURES:,} features"
    ),
    NEEDS_OBJECT: "the context and each item should be an object of named fields",
    NEEDS_LIST: "{items} should be a list of objects",
    MISSING_TYPE: "{type} is missing or empty",
    MISSING_ID: "{id} is missing or empty",
    BAD_ID: "{id} should be text or an integer",
    MISSING_TIME: "{ts} is missing or empty",
    BAD_TIME: (
        "{ts} should be a time from 1970 to 2199, in epoch seconds, ms, µs or ns, in ISO 8601, "
        "or as events.time_format says"
    ),
    MISSING_ZONE: "{ts} has no time zone; end it with Z or an offset, or set events.time_zone",
    BAD_POSITION: (
        "{position} should be a whole number; if it is not the item's slot, use --ignore position, "
        "or set events.position to another path to keep it as a feature"
    ),
    BAD_WEIGHT: f"{{weight}} should be a number from {LEAST_WEIGHT:g} to {MOST_WEIGHT:,g}",
    BAD_OUTCOME: "{outcome} should be one of learner.outcomes: {outcomes}",
    BAD_OUTCOME_LABEL: (
        "{label} should be 'none' or 0, or one of learner.outcomes or its number from 1: {outcomes}"
    ),
    BAD_LABEL: "{label} should be 0 or 1, -1 or 1, true or false, or yes or no, and not a count",
}


def explain(problem: int, record: bytes, paths: dict[str, str]) -> str:
    """Word a problem. `paths` says what this shape of event calls its id, time and so on."""
    if problem != BAD_JSON:
        return _WORDING[problem].format(**paths)
    try:
        orjson.loads(record)
    except orjson.JSONDecodeError as error:
        return f"not valid JSON: {error}"
    return "the event should be a JSON object"
