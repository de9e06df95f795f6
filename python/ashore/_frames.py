"""The user's data as the native module takes it: the capsules of Arrow streams, and the columns of dicts."""

import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

from ashore._errors import BadRowError, UsageError
from ashore._values import PLAIN, Spelt, settled, spelt

_MOST_ROWS = 8192
_MOST_BYTES = 4 << 20
_MOST_DEPTH = 128
# The native module's name for the column with each dict's keys that are None. An upsert tells those from missing ones.
_NULL_KEYS = "__ashore_null_keys"


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_frame(value: object) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def is_in_memory(data: object) -> bool:
    """Whether it is made of frames that exist already, as opposed to streams, queries and dicts."""
    kinds = [("polars", "DataFrame"), ("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    parts = data if isinstance(data, list | tuple) else [data]
    return all(any(_is_a(part, *kind) for kind in kinds) for part in parts)


def refuse_other(data: object) -> None:
    if not is_frame(data) and (isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable)):
        hint = "call its collect()" if hasattr(data, "collect") else "one row is [row], and a file needs a Model"
        raise UsageError(f"expected a frame, or an iterable of frames or dicts, and got {type(data).__name__} ({hint})")


def _typed(dtype: Any) -> Any:
    """A Polars type with text in the place of Null, whose arrays it exports in a form that Arrow refuses."""
    polars = sys.modules["polars"]
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _typed(field.dtype) for field in dtype.fields})
    if isinstance(dtype, polars.Array):
        return polars.Array(_typed(dtype.inner), dtype.size)
    if isinstance(dtype, polars.List):
        return polars.List(_typed(dtype.inner))
    return polars.String() if dtype == polars.Null else dtype


def _chunks(frame: Any) -> list[Any]:
    """Polars copies a frame's chunks into one when it exports them together. Only small ones are worth that."""
    ends = sorted({end for column in frame.get_columns() for end in accumulate(column.chunk_lengths())})
    if len(ends) * _MOST_ROWS > frame.height:
        return [frame]
    return [frame.slice(start, end - start) for start, end in pairwise([0, *ends])] or [frame]


def _streams(frame: Any) -> Iterator[tuple[object, list[int]]]:
    """Each a capsule, and the places of its columns that only stand in for ones without a type."""
    untyped = []
    if _is_a(frame, "pyarrow", "RecordBatchReader"):
        # Through its own stream, an exception of the code behind it would become a text.
        yield frame.schema.empty_table().__arrow_c_stream__(), []
        yield from ((batch.__arrow_c_stream__(), []) for batch in frame)
        return
    if _is_a(frame, "pandas", "DataFrame"):
        # An index is a column if it has a name.
        named = [name for name in frame.index.names if name is not None]
        frame = (frame.reset_index(level=named) if named else frame).reset_index(drop=True)
    if _is_a(frame, "polars", "DataFrame") and [*map(_typed, frame.dtypes)] != frame.dtypes:
        untyped = [at for at, dtype in enumerate(frame.dtypes) if dtype == sys.modules["polars"].Null]
        frame = type(frame)([column.cast(_typed(column.dtype)) for column in frame.get_columns()])
    for part in _chunks(frame) if _is_a(frame, "polars", "DataFrame") else [frame]:
        yield part.__arrow_c_stream__(), untyped


class _Dicts:
    """Gathers dicts into columns."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = {}
        self.null_keys: list[str] = []
        self.before = self.rows = self.size = 0

    def _bad(self, row: int, name: object, why: object) -> BadRowError:
        return BadRowError(f"dict {self.before + row + 1}, key {name!r}: {why}")

    def _flat(self, row: Mapping[Any, Any]) -> dict[Any, Any]:
        """The row with a key `a__b` for the key `b` of a dict under `a`."""
        flat = {}
        rest = [(name, value, 0) for name, value in reversed(list(row.items()))]
        while rest:
            name, value, depth = rest.pop()
            if name in flat or depth > _MOST_DEPTH:
                raise self._bad(self.rows, name, "it is there twice" if name in flat else "it is nested too deeply")
            if isinstance(value, Mapping) and value:
                rest += [(f"{name}__{key}", item, depth + 1) for key, item in reversed(list(value.items()))]
            else:
                flat[name] = None if isinstance(value, Mapping) else value
        return flat

    def add(self, row: Mapping[Any, Any], flatten: bool) -> None:
        row = self._flat(row) if flatten else row
        null_keys = ""
        for name, value in row.items():
            if (values := self.columns.get(name)) is None:
                if not isinstance(name, str):
                    raise self._bad(self.rows, name, "a column's name must be a str")
                values = self.columns[name] = []
            if len(values) < self.rows:
                values.extend([None] * (self.rows - len(values)))
            if value is not None and type(value) not in PLAIN:
                try:
                    value = settled(value)
                except (ValueError, RecursionError) as error:
                    raise self._bad(self.rows, name, error) from None
                self.size += len(value.text) if type(value) is Spelt else 0
            if value is None:
                null_keys += name + "\0"
            elif type(value) is str or type(value) is bytes:
                self.size += len(value)
            values.append(value)
        self.null_keys.append(null_keys)
        self.rows += 1

    def is_full(self) -> bool:
        return self.rows >= _MOST_ROWS or self.size + 8 * self.rows * len(self.columns) >= _MOST_BYTES

    def _column(self, name: str, values: list[Any]) -> tuple[str, list[str], list[Any]]:
        values.extend([None] * (self.rows - len(values)))
        types = set(map(type, values)) - {type(None)}
        is_long = types == {int} and not all(-(2**63) <= value < 2**63 for value in values if value is not None)
        if len(types) <= 1 and Spelt not in types and not is_long:
            return name, [PLAIN[own] for own in types], values
        kinds = set()
        for row, value in enumerate(values):
            if value is not None:
                try:
                    kind, values[row] = spelt(value)
                except ValueError as error:
                    raise self._bad(row, name, error) from None
                kinds.add(kind)
        return name, sorted(kinds), values

    def take(self) -> Iterator[object]:
        if self.rows:
            columns = [self._column(name, values) for name, values in self.columns.items()]
            chunk, self.null_keys = (self.rows, [*columns, (_NULL_KEYS, ["text"], self.null_keys)]), []
            self.before, self.rows, self.size, self.columns = self.before + self.rows, 0, 0, {}
            yield chunk


def _items(data: Any) -> Iterator[Any]:
    if is_frame(data):
        yield data
        return
    refuse_other(data)
    for item in data:
        # A list is a page of rows.
        yield from item if isinstance(item, list) else [item]


def frames(data: object, flatten: bool) -> Generator[object, None, None]:
    dicts = _Dicts()
    for item in _items(data):
        if type(item) is dict or (isinstance(item, Mapping) and not is_frame(item)):
            dicts.add(item, flatten)
            if dicts.is_full():
                yield from dicts.take()
        elif is_frame(item):
            yield from dicts.take()
            yield from _streams(item)
        else:
            raise BadRowError(f"the data has an item of the type {type(item).__name__}, which is no frame and no dict")
    yield from dicts.take()
