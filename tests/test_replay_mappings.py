"""Events of other shapes, and times in other spellings, give the native shape's model."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from stream_ctr.config import EventSettings, KafkaSettings
from stream_ctr.errors import InputError
from stream_ctr.features.shapes import impression_shape, topic_shapes
from tests.events import START_MS, click, impression, traffic, write_log
from tests.logs import clean_digest, labelled_rows, learn, native_digest, write_table

IMPRESSIONS, CLICKS = traffic(120, step_ms=1000)
for index, event in enumerate(IMPRESSIONS):
    event["position"], event["item"]["price"] = index % 4 + 1, index % 7 + 0.5


def logs(impressions, clicks):
    return write_log("shown.jsonl", impressions), write_log("clicked.jsonl", clicks)


@pytest.mark.parametrize(
    "sides",
    [
        {"context": "data.who", "item": "data.what"},
        {"context": {"user": "data.who.user"}, "item": "data.what", "ignore": "data.what.none"},
        {"context": "data.who", "item": {"id": "data.what.id", "price": "data.what.price"}},
    ],
    ids=["objects", "named context", "named item"],
)
def test_mapped_paths_give_the_native_digest(sides):
    shown = [
        {
            "meta": {"uuid": event["id"], "at": event["ts"], "slot": event["position"]},
            "data": {"who": event["context"], "what": event["item"], "debug": event["ts"]},
        }
        for event in IMPRESSIONS
    ]
    clicked = [{"of": {"uuid": event["impression_id"]}, "when": event["ts"]} for event in CLICKS]
    events = {"id": "meta.uuid", "ts": "meta.at", "position": "meta.slot", **sides}
    events |= {"click_id": "of.uuid", "click_ts": "when"}
    assert clean_digest(*logs(shown, clicked), events=events) == native_digest(IMPRESSIONS, CLICKS)


def test_flat_events_with_listed_item_fields_read_alike_from_files_and_topics():
    shown = [{"id": e["id"], "ts": e["ts"], **e["context"], "sku": "a"} for e in IMPRESSIONS]
    assert learn(*logs(shown, CLICKS), events={"item": ["sku"]})["fields"] == [
        "context.user",
        "item.sku",
    ]
    events = EventSettings(item=("sku",))
    from_file = impression_shape(events, dict.fromkeys(shown[0], False))
    assert topic_shapes(events, KafkaSettings())[0] == from_file


def test_flat_events_without_a_mapping_are_said_to_have_no_features():
    shown = [{"id": e["id"], "ts": e["ts"], **e["context"]} for e in IMPRESSIONS]
    assert "No field is read as a feature" in "".join(learn(*logs(shown, CLICKS))["warnings"])


def test_ignored_fields_make_no_features_and_ignoring_the_events_id_spares_the_items():
    shown = [event | {"y": index % 3 == 0} for index, event in enumerate(IMPRESSIONS)]
    events = {"label": "y", "ignore": ["id", "price", "context.user"]}
    assert learn(write_log("log.jsonl", shown), events=events)["fields"] == ["item.id"]


def _pages(count):
    """Each page's four impressions, under the page's id, and clicks that also name the item."""
    shown = [
        impression(f"p{page}", START_MS + page, context={"user": f"u{page % 9}"}, position=slot)
        | {"item": {"id": "abcde"[(page + slot) % 5]}}
        for page in range(count)
        for slot in range(1, 5)
    ]
    clicked = [click(e["id"], e["ts"] + 9) | {"item_id": e["item"]["id"]} for e in shown[::7]]
    expected = native_digest(
        [event | {"id": event["id"] + event["item"]["id"]} for event in shown],
        [click(event["impression_id"] + event["item_id"], event["ts"]) for event in clicked],
    )
    return shown, clicked, expected


def test_one_id_for_a_whole_page_is_refused_with_the_setting_that_then_works():
    shown, clicked, expected = _pages(100)
    with pytest.raises(InputError, match=r'id = \["id", "item.id"\]'):
        learn(*logs(shown, clicked))
    events = {"id": ["id", "item.id"], "click_id": ["impression_id", "item_id"]}
    assert learn(*logs(shown, clicked), events=events)["digest"] == expected


def test_one_event_for_each_page_gives_the_native_digest():
    shown, clicked, expected = _pages(30)
    pages = [
        {name: shown[at][name] for name in ("id", "ts", "context")}
        | {"results": [event["item"] for event in shown[at : at + 4]]}
        for at in range(0, len(shown), 4)
    ]
    events = {"items": "results", "id": ["id", "results.id"]}
    events["click_id"] = ["impression_id", "item_id"]
    assert clean_digest(*logs(pages, clicked), events=events) == expected


def test_one_stream_of_several_types_gives_the_native_digest():
    mixed = [event | {"kind": "view"} for event in IMPRESSIONS]
    mixed += [event | {"kind": ("tap", 7)[index % 2]} for index, event in enumerate(CLICKS)]
    mixed += [{"kind": "purchase", "ts": START_MS, "item": "not an object"}]
    log = write_log("all.jsonl", sorted(mixed, key=lambda event: event["ts"]))
    with pytest.raises(InputError, match=r"events\.impression_type"):
        learn(log, events={"type": "kind"})
    events = {"type": "kind", "impression_type": "view", "click_type": ["tap", 7]}
    assert clean_digest(log, events=events) == native_digest(IMPRESSIONS, CLICKS)


def _retimed(events, spell):
    return [event | {"ts": spell(event["ts"])} for event in events]


def _local(pattern, zone="UTC"):
    return lambda ms: datetime.fromtimestamp(ms / 1000, ZoneInfo(zone)).strftime(pattern)


@pytest.mark.parametrize(
    ("spell", "events"),
    [
        (lambda ms: ms // 1000, {}),
        (lambda ms: ms / 1000, {}),
        (lambda ms: ms * 1000, {}),
        (lambda ms: str(ms * 10**6), {}),
        (_local("%Y-%m-%dT%H:%M:%S%z", "Asia/Kolkata"), {}),
        (_local("%Y-%m-%d %H:%M:%S", "Asia/Tokyo"), {"time_zone": "Asia/Tokyo"}),
        (_local("%d.%m.%y %H:%M:%S %z", "Asia/Tokyo"), {"time_format": "%d.%m.%y %H:%M:%S %z"}),
        (
            lambda ms: int(_local("%Y%m%d%H%M%S%f")(ms)[:-3]),
            {"time_format": "%Y%m%d%H%M%S%f", "time_zone": "UTC"},
        ),
    ],
    ids=["s", "float s", "µs", "ns text", "offset", "zone", "format", "digits"],
)
def test_impressions_in_any_spelling_of_time_join_clicks_in_milliseconds(spell, events):
    settings = {"events": events, "join": {"window": "100ms", "skew": "0s"}}
    found = clean_digest(*logs(_retimed(IMPRESSIONS, spell), CLICKS), **settings)
    assert found == native_digest(IMPRESSIONS, CLICKS)


@pytest.mark.parametrize(
    ("local", "utc"),
    [
        ("2026-03-08 01:59:59", "2026-03-08 06:59:59"),
        ("2026-03-08 03:00:00", "2026-03-08 07:00:00"),
        ("2026-11-01 01:30:00", "2026-11-01 05:30:00"),  # the first of two
        ("2026-11-01 02:00:00", "2026-11-01 07:00:00"),
    ],
)
def test_local_times_follow_daylight_saving(local, utc):
    instant = int(datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp())
    settings = {
        "events": {"time_zone": "America/New_York"},
        "join": {"window": "1ms", "skew": "0s"},
    }
    assert learn(*logs([impression("a", local)], [click("a", instant)]), **settings)["matched"] == 1


UNCLEAR_TIMES = [
    (lambda ms: int(_local("%Y%m%d%H%M%S")(ms) + "738"), "time_format"),
    (lambda ms: int(_local("%y%m%d%H")(ms)), 'time_format = "%y%m%d%H"'),
    (lambda ms: int(_local("%Y%m%d%H")(ms)), 'time_format = "%Y%m%d%H"'),
    (lambda ms: int(_local("%Y%m%d%H%M")(ms)), 'time_format = "%Y%m%d%H%M"'),
    (_local("%Y-%m-%d %H:%M:%S"), "time_zone"),
    (_local("%d/%m/%Y %H:%M"), "time_format"),
]


@pytest.mark.parametrize(("spell", "setting"), UNCLEAR_TIMES)
def test_unclear_times_stop_a_join_and_are_pointed_out_in_labelled_rows(spell, setting):
    with pytest.raises(InputError, match=setting):
        learn(*logs(_retimed(IMPRESSIONS, spell), CLICKS))
    log = write_table("log.csv", [row | {"ts": spell(START_MS)} for row in labelled_rows(50)])
    with pytest.raises(InputError, match=f"{setting}|--leave-out needs times"):
        learn(log, events={"label": "y"}, options={"leave_out": [(0, 1)]})
    figures = learn(log, events={"label": "y"})
    assert (figures["learned"], setting in "".join(figures["warnings"])) == (50, True)


def test_epoch_times_that_look_like_dates_are_taken_on_request():
    shown, clicked = [impression("a", 14102100), impression("b", 14102101)], [click("a", 14102102)]
    assert learn(*logs(shown, clicked), events={"time_format": "epoch"})["positives"] == 1
