"""Models as the project file would have them, so that one decoder and one set of rules serve both."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from ashore._errors import UsageError
from ashore._host import Function, Host

_OPTIONS = ["models", "tags", "since", "until", "latest", "reload", "jobs", "fail_fast", "now", "schema_suffix"]
_OPTIONS += ["table_suffix", "defer", "production", "memory_limit", "full_refresh", "drop_history", "keep_state"]
_OPTIONS += ["allow_duplicates", "allow_empty", "allow_slot"]
_VARIABLES = {
    "schema_suffix": "SCHEMA_SUFFIX",
    "table_suffix": "TABLE_SUFFIX",
    "now": "ASHORE_NOW",
    "memory_limit": "ASHORE_MEMORY_LIMIT",
    "staging_schema": "ASHORE_STAGING_SCHEMA",
}


def text_of(value: object) -> str | None:
    """A bound, a step or a size."""
    if isinstance(value, timedelta):
        if value % timedelta(seconds=1):
            raise UsageError("a length of time must be whole seconds")
        units = [(86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")]
        seconds = value // timedelta(seconds=1)
        return next(f"{seconds // size} {unit}" for size, unit in units if seconds % size == 0)
    return value.isoformat() if isinstance(value, date) else None if value is None else str(value)


def run_options(given: Mapping[str, Any], selects: bool = False) -> dict[str, Any]:
    """With what the environment sets, as for the command. `selects` says whether tags apply."""
    variables = _VARIABLES | ({"tags": "TAGS"} if selects else {})
    options: dict[str, Any] = {key: os.environ.get(name) for key, name in variables.items()}
    for key, value in given.items():
        if key not in _OPTIONS:
            raise UsageError(f"unknown option `{key}`; the options are {', '.join(_OPTIONS)}")
        if key.endswith("_suffix") and isinstance(value, str) and not value.strip():
            raise UsageError(f"`{key}` is empty; is a variable unset? For no suffix, pass None")
        if value is not None:
            options[key] = text_of(value) if key in ("since", "until", "now", "memory_limit") else value
    return options


def keys_of(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = ((field, getattr(instance, field.name)) for field in fields(instance))
    return {field.name: value for field, value in values if field.default is MISSING or value != field.default}


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | os.PathLike):
        # A program has its own ways to read variables, so its text is not expanded.
        return os.fsdecode(value).replace("${", "$${")
    if isinstance(value, date | timedelta | Decimal):
        return text_of(value)
    if is_dataclass(value):
        return _plain(keys_of(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    raise UsageError(f"a setting cannot be of the type {type(value).__name__}")


class Document:
    """`models` has each model's name and its keys. A `draft` may name a variable that is not set yet."""

    def __init__(self, models: Iterable[tuple[str, Mapping[str, Any]]], draft: bool = False) -> None:
        self.functions: dict[str, Function] = {}
        self.is_guessed = False
        self._connections: dict[str, object] = {}
        self._draft = draft
        written: dict[str, object] = {}
        for name, keys in models:
            if not isinstance(name, str) or name in written:
                raise UsageError(f"each model needs a name of its own, and {name!r} is none")
            written[name] = {**keys, "source": self._source(keys["source"]), "target": self._named(keys["target"])}
        text = json.dumps(_plain({"connections": self._connections, "models": written}), ensure_ascii=False, indent=1)
        self.request = {"document": text, "path": os.getcwd()}

    def _source(self, source: Any) -> object:
        source = {"python": source} if callable(source) else self._named(source)
        if isinstance(source, dict) and callable(source.get("python")):
            name = f"__given__:f{len(self.functions)}"
            self.functions[name], source["python"] = source["python"], name
        return source

    def _named(self, place: Any) -> Any:
        """A source or a target, with a name in the place of its connection."""
        if not is_dataclass(place) and not isinstance(place, Mapping):
            return place
        keys = keys_of(place) if is_dataclass(place) else dict(place)
        if self._draft and "connection" not in keys and str(keys.get("dsn_env_var") or "PATH") not in os.environ:
            del keys["dsn_env_var"]
            keys["connection"], self.is_guessed = "postgres://localhost/unknown", True
        if (connection := keys.get("connection")) is not None:
            keys["connection"] = name = f"connection_{len(self._connections)}"
            self._connections[name] = connection if isinstance(connection, Mapping) else {"url": connection}
        return keys

    def problems(self) -> list[tuple[str, str]]:
        """Each with the key that it is about."""
        found = Host().send("problems", **self.request)
        # What a destination allows is not known before its URL is.
        return [(key, text) for key, text in found if not (self.is_guessed and "Postgres" in text)]
