"""Choosing a column type for pass-through values, and fitting values to it without loss."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

EXACT_FLOAT_LIMIT = 2**53
# Past these, an object is a map or a tree, which reads better as JSON than as a column per key.
_MAX_STRUCT_FIELDS = 64
_MAX_TYPE_DEPTH = 8
_STRING, _INT, _FLOAT, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()


class Misfit(Exception):
    """A column of this type cannot hold the value exactly."""


def infer_type(values: Iterable[Any], depth: int = 0) -> pa.DataType:
    """The type for parsed JSON values. A mixture becomes strings."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if not kinds:
        return pa.null()
    if kinds == {bool}:
        return _BOOL
    if kinds == {int} and all(-(2**63) <= value < 2**63 for value in present):
        return _INT
    if kinds in ({float}, {int, float}):
        return _FLOAT
    if kinds == {list} and depth < _MAX_TYPE_DEPTH:
        return pa.list_(infer_type((item for value in present for item in value), depth + 1))
    if kinds == {dict} and depth < _MAX_TYPE_DEPTH:
        members = values_by_name(present)
        if len(members) <= _MAX_STRUCT_FIELDS:
            return pa.struct({name: infer_type(items, depth + 1) for name, items in members.items()})
    return _STRING


def values_by_name(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    values = defaultdict(list)
    for members in objects:
        for name, value in members.items():
            values[name].append(value)
    return values


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """One portable type for a field that has these types in different files."""
    schemas = [pa.schema([("field", kind)]) for kind in kinds]
    try:
        return portable(pa.unify_schemas(schemas, promote_options="permissive").field(0).type)
    except pa.ArrowException:
        return _STRING


def portable(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Parquet stores and pyarrow, DuckDB and Spark all read."""
    if types.is_dictionary(kind):
        return portable(kind.value_type)
    if types.is_integer(kind):
        return _INT
    if types.is_float16(kind):
        return pa.float32()
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if types.is_date(kind):
        return pa.date32()
    if is_binary(kind) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal128(kind):
        return kind
    if types.is_map(kind):
        return pa.map_(portable(kind.key_type), portable(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(portable(kind.value_type))
    if types.is_struct(kind) and 0 < kind.num_fields == len({f.name.casefold() for f in kind if f.name}):
        return pa.struct({member.name: portable(member.type) for member in kind})
    return _STRING


def is_binary(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def is_json_type(kind: pa.DataType) -> bool:
    if types.is_list(kind):
        return is_json_type(kind.value_type)
    if types.is_struct(kind):
        return all(is_json_type(member.type) for member in kind)
    return kind in (_STRING, _INT, _FLOAT, _BOOL)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_spell)


def _spell(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def fit_value(value: Any, kind: pa.DataType) -> Any:
    """The value as a column of this type holds it. Strings hold anything, as JSON."""
    if value is None:
        return None
    given = type(value)
    if kind == _STRING:
        if given is str:
            return value
        return to_json(value) if given in (dict, list, tuple, int, float, bool) else _spell(value)
    if kind == _INT:
        if (given is int or (given is float and value.is_integer())) and -(2**63) <= value < 2**63:
            return int(value)
    elif kind == _FLOAT:
        if given is float or (given is int and abs(value) <= EXACT_FLOAT_LIMIT):
            return float(value)
    elif types.is_list(kind):
        if given is list:
            item_kind = kind.value_type
            return [fit_value(item, item_kind) for item in value]
    elif types.is_struct(kind):
        if given is dict and all(kind.get_field_index(name) >= 0 for name in value):
            return {name: fit_value(item, kind.field(name).type) for name, item in value.items()}
    else:
        try:
            if pa.scalar(value, kind).as_py() == value:
                return value
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            pass
    raise Misfit


def fit_column(values: pa.Array | list[Any], kind: pa.DataType) -> tuple[pa.Array, dict[int, Any]]:
    """A column of this type, and by row the values that it cannot hold and has null for."""
    if isinstance(values, pa.Array):
        if values.type == kind:
            return values, {}
        try:
            if portable(values.type) == kind or (kind == _STRING and types.is_integer(values.type)):
                return values.cast(kind), {}
        except pa.ArrowException:
            if types.is_timestamp(kind):
                rounded = values.cast(kind, safe=False)
                exact = pc.equal(rounded.cast(values.type, safe=False), values).fill_null(True)
                rows = pc.indices_nonzero(pc.invert(exact))
                spelled = values.take(rows).cast(_STRING).to_pylist()
                return pc.if_else(exact, rounded, None), dict(zip(rows.to_pylist(), spelled, strict=True))
        values = python_values(values)
    if kind == _STRING and set(map(type, values)) <= {str, type(None)}:
        return pa.array(values, kind), {}
    fitted, misfits = [], {}
    for row, value in enumerate(values):
        try:
            fitted.append(fit_value(value, kind))
        except Misfit:
            fitted.append(None)
            misfits[row] = value
    return pa.array(fitted, kind), misfits


def python_values(column: pa.Array) -> list[Any]:
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):
        # Python's times stop at microseconds and at the year 9999.
        return column.cast(_times_as_strings(column.type)).to_pylist()


def _times_as_strings(kind: pa.DataType) -> pa.DataType:
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.list_(_times_as_strings(kind.value_type))
    if types.is_struct(kind):
        return pa.struct({member.name: _times_as_strings(member.type) for member in kind})
    return _STRING if types.is_temporal(kind) else kind
