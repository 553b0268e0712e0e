"""Tables of settings, from a recipe or a model's configuration, as typed records."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from spantag_core.errors import SpantagError

_Settings = TypeVar("_Settings")
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a table"}


def parse_settings(record: type[_Settings], values: Mapping[str, Any], table: str) -> _Settings:
    """Fills the dataclass `record`. No number may be negative. Errors speak of `table.key`."""
    types = get_type_hints(record)
    prefix = f"{table}." if table else ""
    for key, value in values.items():
        if key not in types:
            raise SpantagError(f"unknown setting {prefix}{key}; the known ones are {', '.join(types)}")
        if expected := _mismatch(value, types[key]):
            raise SpantagError(f"{prefix}{key} is {value!r}; expected {expected}")
    for field in fields(record):  # type: ignore[arg-type]
        if field.name not in values and field.default is MISSING and field.default_factory is MISSING:
            raise SpantagError(f"the setting {prefix}{field.name} is missing")
    return record(**values)


def require(holds: bool, key: str, value: object, expected: str) -> None:
    if not holds:
        raise SpantagError(f"{key} is {value!r}; expected {expected}")


def _mismatch(value: Any, kind: Any) -> str | None:
    if get_origin(kind) is Literal:
        return None if value in get_args(kind) else "one of " + ", ".join(map(str, get_args(kind)))
    kind = get_origin(kind) or kind
    if kind not in _TYPE_NAMES:
        return None
    if type(value) is not kind and not (kind is float and type(value) is int):
        return _TYPE_NAMES[kind]
    return "0 or more" if kind in (int, float) and not 0 <= value < float("inf") else None
