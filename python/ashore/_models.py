"""Models in Python. Their fields are the keys of the project file, and are checked by the same code."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date, timedelta
from enum import Enum
from typing import Any, Literal

from ashore._document import Document, keys_of, run_options
from ashore._errors import UsageError
from ashore._host import Function, Host

Names = str | Sequence[str]
Keys = Mapping[str, Any]

_SOME_TARGET = {"connection": "sqlite:unused", "write_mode": "upsert", "keys": "key"}


def _problems(**keys: object) -> list[tuple[str, str]]:
    return Document([("model", {"source": {"python": "some:function"}, **keys})], draft=True).problems()


def _refuse(problems: list[tuple[str, str]], about: str = "") -> None:
    if texts := [text for key, text in problems if key.startswith(about)]:
        raise UsageError("\n".join(texts))


class WriteMode(str, Enum):
    """What a load does with the rows that the table has. A plain string will do as well."""

    def __str__(self) -> str:
        return str(self.value)

    APPEND = "append"
    UPSERT_NO_DELETE = "upsert_no_delete"
    UPSERT = "upsert_no_delete"
    MIRROR = "mirror"
    RECREATE_PARTITION = "recreate_partition"
    MERGE_OVERWRITE = "merge_overwrite"
    SCD2 = "scd2"


@dataclass(frozen=True)
class Column:
    """A declared column. `type` is a portable name such as `decimal(12,2)`, or one of the destination's own."""

    name: str
    type: str
    _: KW_ONLY
    nullable: bool = True
    unique: bool = False
    primary_key: bool = False
    partition_on: bool = False

    def __post_init__(self) -> None:
        _refuse(_problems(target={"connection": "sqlite:unused", "columns": [self]}), "target.columns")


@dataclass(frozen=True, kw_only=True)
class Staging:
    """Makes a target always stage, with these settings."""

    write_mode: WriteMode | str = WriteMode.APPEND
    schema: str | None = None
    table_prefix: str | None = None
    keep_after_apply: bool = False
    logged: bool | None = None

    def __post_init__(self) -> None:
        _refuse(_problems(target={**_SOME_TARGET, "staging": self}), "target.staging")


@dataclass(frozen=True)
class Windows:
    """How a table divides into windows. `column` may be left to the column that has `partition_on`."""

    column: str | None = None
    _: KW_ONLY
    every: str | int | timedelta | None = None
    begin: str | int | date | None = None
    end: str | int | date | None = None
    timezone: str | None = None
    lookback: int = 0
    delay: str | int | timedelta | None = None

    def __post_init__(self) -> None:
        _refuse(_problems(target=_SOME_TARGET, windows={"column": "some", **keys_of(self)}), "windows")


@dataclass(frozen=True, kw_only=True)
class Target:
    """The table that a model writes. `connection` is a URL, or a dict with the keys of a project's connection."""

    connection: str | Keys | None = field(default=None, repr=False)
    dsn_env_var: str | None = None
    name: str | None = None
    schema: str | None = None
    catalog: str | None = None
    table_names: str | None = None
    suffix: str | None = None
    suffix_appendix: str | None = None
    schema_suffix: str | None = None
    schema_suffix_appendix: str | None = "%g%V"
    columns: Sequence[Column] = ()
    keys: Names = ()
    keys_include_partitions: bool = False
    write_mode: WriteMode | str = WriteMode.APPEND
    soft_delete: bool = False
    child_tables: bool = False
    replace_by_watermark: bool = False
    scd2_effective_column: str | None = None
    scd2_track: Names | None = None
    scd2_missing: str | None = None
    truncate_table: bool = False
    recreate_table: bool = False
    allow_duplicates: bool = False
    allow_empty: bool = False
    external_deletes: bool = False
    replace_strategy: str | None = None
    staging: Staging | Literal["auto", "always", "never"] = "auto"
    staging_schema: str | None = None
    indexes: Sequence[Keys] = ()
    partition_columns: str | Sequence[str | Keys] = ()
    method: str | None = None
    new_columns: str | None = None
    type_changes: str | None = None
    on_bad_row: str | None = None
    max_rejects: int | None = None
    write_options: Keys | None = None
    location: str | None = None

    def __post_init__(self) -> None:
        # Some rules depend on the rest of the model. A mistake is one that shows whatever that is.
        marked = {"table": "some", "watermark": {"columns": "some", "lookback": 1}}
        found = [
            set(_problems(target=self, windows={"column": self.partitioned_by or "some"})),
            set(_problems(target=self, source=marked, transform={"column_names": "preserve", "audit_columns": True})),
        ]
        # A transform may rename a column.
        _refuse([(key, text) for key, text in sorted(found[0] & found[1]) if "whole list" not in text], "target")

    def _resolved(self, needs_url: bool) -> list[Any]:
        if self.name is None:
            raise UsageError("the target has no name yet (give it one, or ask a Model's target)")
        names = ["connection", "dsn_env_var", "name", "schema", "catalog"]
        place = {key: value for key, value in keys_of(self).items() if key in names or "suffix" in key}
        document = Document([(self.name, {"source": {"python": "a:b"}, "target": place})], draft=not needs_url)
        tables: list[list[Any]] = Host().send("tables", **document.request, options=run_options({}))
        return tables[0]

    @property
    def name_resolved(self) -> str:
        """The table's name with its suffix, as a run would have it now."""
        return str(self._resolved(needs_url=False)[1])

    @property
    def schema_resolved(self) -> str | None:
        """The same for its schema. It is None where the destination has none."""
        schema: str | None = self._resolved(needs_url=self.schema is None)[0]
        return schema

    @property
    def full_name(self) -> str:
        """`catalog.schema.name`, with suffixes. The defaults come from the URL, and no server is asked."""
        return str(self._resolved(needs_url=None in (self.catalog, self.schema))[2])

    @property
    def partitioned_by(self) -> str | None:
        """The name of the column that has `partition_on`."""
        columns = self.columns if isinstance(self.columns, list | tuple) else ()
        return next((column.name for column in columns if isinstance(column, Column) and column.partition_on), None)


@dataclass(frozen=True)
class Model:
    """One source landing in one table.

    `source` is a function of `(since, until)` that gives frames or dicts, or a dict of a project's source keys.
    """

    name: str
    source: Function | Keys = field(repr=False)
    target: Target
    _: KW_ONLY
    windows: Windows | None = None
    transform: Keys | None = None
    checks: Sequence[Keys] = ()
    materialization: str | None = None
    state: bool = True
    keep_state: Names = ()
    tags: Names = ()
    upstream: Names = ()
    before: Names = ()
    after: Names = ()
    retries: int | None = None
    schedule: str | timedelta | None = None
    freshness: str | timedelta | None = None

    def __post_init__(self) -> None:
        _refuse(Document([entry_of(self)], draft=True).problems())
        is_copy = isinstance(self.source, Mapping) and "tables" in self.source
        if isinstance(self.target, Target) and self.target.name is None and not is_copy:
            object.__setattr__(self, "target", replace(self.target, name=self.name))


def entry_of(model: Model) -> tuple[str, Keys]:
    keys = keys_of(model)
    return keys.pop("name"), keys
