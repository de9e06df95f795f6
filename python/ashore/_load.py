"""One load of data that the caller has."""

from collections.abc import Mapping, Sequence
from typing import Any

from ashore._document import Document, run_options
from ashore._errors import UsageError
from ashore._frames import is_frame, is_in_memory, refuse_other
from ashore._host import Host
from ashore._models import Keys, Names, WriteMode
from ashore._project import Bound
from ashore._reports import Result


def request_for(table: str, target: Mapping[str, Any], flatten: bool = False, **keys: object) -> dict[str, str]:
    """The model of a load into this table, which is named after it, as that of `ashore load` is."""
    schema, name = Host().send({"split": table})
    if {"name", "schema"} & target.keys():
        raise UsageError("`table` names the table and its schema")
    source = {"python": "a:b", "read_options": {"flatten": flatten}}
    return Document([(name, {"source": source, "target": {**target, "schema": schema}, **keys})]).request


def load(
    data: object,
    dest: str | Keys,
    table: str,
    *,
    mode: WriteMode | str = WriteMode.APPEND,
    keys: Names = (),
    load_id: str | None = None,
    window_column: str | None = None,
    since: Bound | None = None,
    until: Bound | None = None,
    transform: Keys | None = None,
    checks: Sequence[Keys] = (),
    flatten: bool = False,
    **target: Any,
) -> Result:
    """Loads all of `data` into `table` in one commit, or none of it.

    `data` is anything with the Arrow stream interface, an iterable of those, or an iterable of dicts. `dest` is a URL.
    A second load into the table with the same `load_id` does nothing. Other arguments are the keys of a `Target`,
    such as `truncate_table=True` or `child_tables=True`, or the ways out of a refusal that `Project.run` takes.
    """
    refuse_other(data)
    if {"connection", "write_mode"} & target.keys():
        raise UsageError("`dest` and `mode` take the place of `connection` and `write_mode`")
    ways_out = {key: target.pop(key, None) for key in ("full_refresh", "drop_history", "keep_state")}
    target |= {"connection": dest, "write_mode": mode, "keys": keys}
    windows = {"column": window_column} if window_column else None
    request = request_for(table, target, flatten, windows=windows, transform=transform, checks=checks)
    held = is_in_memory(data)
    given = {"load_id": load_id, "is_in_memory": held, "is_stream": is_frame(data) and not held}
    options = run_options({"since": since, "until": until, **ways_out})
    return Host({"": lambda *_: data}).run("run", **request, data=given, options=options).models[0]
