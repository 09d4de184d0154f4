"""Where in a record its id, time and features are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stream_ctr.config import EventSettings, KafkaSettings, fold_case
from stream_ctr.config.inputs import ALL_OTHERS, Side
from stream_ctr.errors import ConfigError

SIDES = ("context", "item")

Columns = Mapping[str, bool]  # a flat record's names, and whether each holds an object


@dataclass(frozen=True)
class Shape:
    """Dotted paths from the top of a record. None means that the record has no such part."""

    ids: tuple[str, ...] = ()
    ts: str | None = None
    position: str | None = None
    served_score: str | None = None
    label: str | None = None  # with a label, the id and time are optional
    weight: str | None = None
    outcome: str | None = None  # a click's, which may be its `type`
    items: str | None = None  # a list whose every element makes an example
    objects: tuple[str, ...] = ()  # paths that must hold an object, if anything
    # From a path to the field it becomes, or to None for no feature. "" is the whole record.
    fields: tuple[tuple[str, str | None], ...] = ()
    type: str | None = None  # only records with one of `types` here are wanted
    types: tuple[str, ...] = ()
    is_second_reader: bool = False  # another shape reads the same records, and rejects the broken
    time_format: str | None = None
    time_zone: str | None = None

    def paths(self) -> dict[str, str]:
        """The parts, quoted for messages."""
        parts = ("ts", "position", "label", "weight", "outcome", "items", "type")
        quoted = {part: f'"{getattr(self, part)}"' for part in parts}
        return {"id": " or ".join(f'"{path}"' for path in self.ids), **quoted}


def find_column(name: str, columns: Columns | None) -> str:
    """A table's own spelling of a name."""
    if not columns or name in columns:
        return name
    return next((column for column in columns if column.casefold() == name.casefold()), name)


def click_shape(
    events: EventSettings, columns: Columns | None = None, *, is_second_reader: bool = False
) -> Shape:
    return Shape(
        ids=tuple(find_column(path, columns) for path in events.click_id),
        ts=find_column(events.click_ts or events.ts, columns),
        outcome=find_column(events.outcome or events.type or "type", columns),
        type=events.type and find_column(events.type, columns),
        types=events.click_type if events.type else (),
        is_second_reader=is_second_reader,
        time_format=None if events.time_format == "epoch" else events.time_format,
        time_zone=events.time_zone,
    )


def impression_shape(events: EventSettings, columns: Columns | None = None) -> Shape:
    """With `columns`, the record is a table's row.

    There, and wherever the item's fields are listed, all that has no other role is context.
    """
    ignored = [find_column(path, columns) for path in events.ignore]

    def part(path: str | None) -> str | None:
        found = path and find_column(path, columns)
        return None if found in ignored else found

    in_page = f"{events.items}." if events.items else ""
    ids = tuple(find_column(path, columns) for path in events.id)
    ts = find_column(events.ts, columns)
    listed = events.item if isinstance(events.item, tuple) else ()
    is_items_id = len(ids) == 1 and ids[0] in (find_column(path, columns) for path in listed)
    if events.label and (is_items_id or any(path in ignored for path in ids)):
        ids = ()
    position = part(events.position or f"{in_page}position")
    served_score = find_column(events.served_score or f"{in_page}served.score", columns)
    label, kind = events.label and find_column(events.label, columns), part(events.type)
    weight = events.weight and find_column(events.weight, columns)
    is_flat = columns is not None or listed
    context = ALL_OTHERS if events.context is None and is_flat else events.context
    item = events.item if events.item is not None else events.items

    fields: dict[str, str | None] = {}
    objects = []
    if ALL_OTHERS in (context, item):
        fields = dict.fromkeys([*ids, "served"])
    for side, given in zip(SIDES, (context, item), strict=True):
        # A table's own `context.…` or `item.…` columns, or columns of objects, keep their side.
        native = find_column(side, columns)
        if given is None or given == ALL_OTHERS:
            if columns is None or columns.get(native, True):
                fields[native] = side
                objects.append(native)
            if given == ALL_OTHERS:
                fields[""] = side
            continue
        for path, name in _side_fields(side, given, in_page, columns):
            fields[path] = name
            objects += [path] if name == side and path != events.items else []
    # One path for the id is unique to its row. Of several, one is often the item's own id.
    unused = [ts, position, label, kind, *ignored, *(ids if len(ids) == 1 else ())]
    unused += [weight, served_score, in_page and f"{in_page}served"]
    # A bare name is also looked for in each side, but to ignore the event's id leaves the item's.
    bare = [name for name in ignored if name not in events.id]
    unused += [f"{path}.{name}" for path in (*objects, events.items) if path for name in bare]
    return Shape(
        ids=ids,
        ts=part(ts) if events.label else ts,
        position=position,
        served_score=part(served_score),
        label=label,
        weight=weight if label else None,
        items=events.items,
        objects=tuple(objects),
        fields=tuple((fields | dict.fromkeys(filter(None, unused))).items()),
        type=kind,
        types=events.impression_type if kind else (),
        time_format=None if events.time_format == "epoch" else events.time_format,
        time_zone=events.time_zone,
    )


def topic_shapes(events: EventSettings, kafka: KafkaSettings) -> tuple[Shape, Shape]:
    """Of impressions and of clicks. A label is for files alone, so one config can serve both."""
    is_shared = kafka.impressions_topic == kafka.clicks_topic
    if is_shared and not events.type:
        raise ConfigError(
            "Impressions and clicks share a topic, so name the field that tells them apart: "
            'under [events] in the config, type = "event_type", for example.'
        )
    unlabelled = events.model_copy(update={"label": None})
    return impression_shape(unlabelled), click_shape(events, is_second_reader=is_shared)


def _side_fields(
    side: str, given: Side, in_page: str, columns: Columns | None
) -> Iterator[tuple[str, str]]:
    if isinstance(given, str) and (columns or {}).get(find_column(given, columns), True):
        yield find_column(given, columns), side
        return
    if not isinstance(given, dict):
        paths = [given] if isinstance(given, str) else given or ()
        given = {path.removeprefix(in_page).removeprefix(f"{side}."): path for path in paths}
    for name, path in given.items():
        yield find_column(path, columns), fold_case(f"{side}.{name}")


REQUEST = Shape(
    items="items",
    objects=("context",),
    fields=(("context", "context"), ("items", "item")),
)
