"""Where in a JSON record its id, time and features are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """Dotted paths from the top of a record. None means that the record has no such part."""

    ids: tuple[str, ...] = ()
    ts: str | None = None
    position: str | None = None
    label: str | None = None  # with a label, the id and time are optional
    items: str | None = None  # a list whose every element makes an example
    objects: tuple[str, ...] = ()  # paths that must hold an object, if anything
    # From a path to the field it becomes, or to None for no feature. "" is the whole record.
    fields: tuple[tuple[str, str | None], ...] = ()

    def paths(self) -> dict[str, str]:
        """The parts, quoted for messages."""
        parts = {"ts": self.ts, "position": self.position, "label": self.label, "items": self.items}
        quoted = {part: f'"{path}"' for part, path in parts.items()}
        return {"id": " or ".join(f'"{path}"' for path in self.ids), **quoted}


IMPRESSION = Shape(
    ids=("id",),
    ts="ts",
    position="position",
    objects=("context", "item"),
    fields=(("context", "context"), ("item", "item")),
)
CLICK = Shape(ids=("impression_id",), ts="ts")
REQUEST = Shape(
    items="items", objects=("context",), fields=(("context", "context"), ("items", "item"))
)
