"""The settings that say how a team's own events and tables are laid out."""

import codecs
import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from stream_ctr.config.section import Section

MAX_ID_PARTS = 5
ALL_OTHERS = "*"


def _as_texts(given: object) -> object:
    listed = given if isinstance(given, list | tuple) else [given]
    return [str(value).lower() if isinstance(value, int) else value for value in listed]


Path = Annotated[str, Field(min_length=1, max_length=200)]
OneOrMore = Annotated[tuple[Path, ...], BeforeValidator(_as_texts)]
# An object whose members are the fields; or paths that are each a field; or names for such paths.
Side = Path | tuple[Path, ...] | dict[Path, Path] | None


class EventSettings(Section):
    id: OneOrMore = Field(default=("id",), min_length=1, max_length=MAX_ID_PARTS)
    ts: Path = "ts"
    position: Path | None = None
    served_score: Path | None = None
    context: Side = None
    item: Side = None
    items: Path | None = None
    ignore: OneOrMore = ()
    label: Path | None = None
    weight: Path | None = None
    click_id: OneOrMore = ("impression_id",)
    click_ts: Path | None = None
    outcome: Path | None = None
    type: Path | None = None
    impression_type: OneOrMore = ("impression",)
    click_type: OneOrMore = ("click",)
    time_format: str | None = None
    time_zone: str | None = None

    @field_validator("context", "item", mode="wrap")
    @classmethod
    def _check_side(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(
                'should be a path, a list of paths, or names for paths: { price = "offer.usd" }'
            ) from None

    @field_validator("time_format")
    @classmethod
    def _check_format(cls, pattern: str | None) -> str | None:
        if pattern is None or pattern == "epoch":
            return pattern
        if not re.fullmatch(r"([^%]|%[YymdHMSf])*(%z)?", pattern):
            raise ValueError(
                'should be "epoch", or use only %Y %y %m %d %H %M %S %f and a final %z'
            )
        if not all(part in pattern.replace("%y", "%Y") for part in ("%Y", "%m", "%d")):
            raise ValueError("should have a year, a month and a day")
        return pattern

    @field_validator("time_zone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError('should be a time zone such as "UTC" or "Asia/Tokyo"') from None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.label is None and len(self.id) != len(self.click_id):
            raise ValueError("should have as many paths in click_id as in id, in the same order")
        if self.weight and not self.label:
            raise ValueError(
                "has a weight, which is for rows that are already joined, so it needs a label beside it"
            )
        in_page = any(path.startswith(f"{self.items}.") for path in self.id)
        if self.items and not in_page and (self.label is None or self.id != ("id",)):
            raise ValueError(
                f'has a page of items, so its id needs a part from each item: id = ["id", '
                f'"{self.items}.id"], with click_id = ["impression_id", "item_id"], for example'
            )
        if self.type is None and self.impression_type + self.click_type != ("impression", "click"):
            raise ValueError("names types of event, so it needs `type`, the path that holds them")
        parts = [*self.id, self.ts, self.position, self.served_score, self.label, self.type]
        parts.append(self.weight)
        if twice := [path for path in parts if path and parts.count(path) > 1]:
            raise ValueError(f"gives {twice[0]!r} two roles")
        return self


class TableSettings(Section):
    columns: tuple[str, ...] = ()  # for files without a header row
    click_columns: tuple[str, ...] = ()
    delimiter: str | None = None
    quote: Literal['"', "'", ""] = '"'
    escape: Literal["\\"] | None = None  # for quotes inside quotes, which are otherwise doubled
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    nulls: tuple[str, ...] = ("\\N", "null", "NULL", "nan", "NaN")
    lists: OneOrMore = ()
    list_separator: str = Field(default=",", min_length=1)

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is not None and not re.fullmatch(r"[^\r\n\0\"']", delimiter):
            raise ValueError('should be one character, such as ";", or "\\t" in double quotes')
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError('should be an encoding such as "cp1252" or "utf-16"') from None
        return codecs.lookup(name).name
