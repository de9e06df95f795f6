"""A set of models, and what can be done with it."""

import os
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from ashore._document import Document, run_options, text_of
from ashore._errors import UsageError
from ashore._host import Function, Host
from ashore._models import Model, entry_of
from ashore._reports import Report

Bound = str | int | date


def selection(models: str | Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    return run_options({"models": [models] if isinstance(models, str) else list(models), **options}, selects=True)


class Project:
    """A project file, the folder that has one, or models. A file is checked now, and read again by each call.

    The methods take the command's options by name: `tags`, `since`, `until`, `latest`, `reload`, `jobs`, `fail_fast`,
    `now`, `schema_suffix`, `table_suffix`, `defer`, `production`, `memory_limit`, `full_refresh`, `drop_history`,
    `keep_state`, `allow_duplicates`, `allow_empty` and `allow_slot`.
    """

    def __init__(self, path: str | os.PathLike[str] | Model | Iterable[Model] = ".", /) -> None:
        self._functions: dict[str, Function] = {}
        if isinstance(path, str | os.PathLike):
            self._request = {"path": os.path.abspath(path)}
        else:
            models = [path] if isinstance(path, Model) else list(path)
            if not all(isinstance(model, Model) for model in models):
                raise UsageError("expected a path, or models")
            document = Document(map(entry_of, models))
            self._request, self._functions = document.request, document.functions
        Host().send("tables", **self._request)

    def run(self, models: str | Sequence[str] = (), **options: Any) -> Report:
        """Does the loads that are due. If any has failed, it raises once the other models are done."""
        return Host(self._functions).run("run", **self._request, options=selection(models, options))

    def plan(self, models: str | Sequence[str] = (), **options: Any) -> dict[str, Any]:
        """What `run` would do, as `ashore plan --json` has it. It writes nothing."""
        host = Host(self._functions)
        plan: dict[str, Any] = host.send("plan", **self._request, options=selection(models, options))
        if host.exception:
            raise host.exception
        return plan

    def status(self, models: str | Sequence[str] = (), **options: Any) -> dict[str, Any]:
        """Where each model stands, as `ashore status --json` has it."""
        return {"models": Host().send("status", **self._request, options=selection(models, options))}

    def replay(
        self,
        model: str,
        start: Bound,
        end: Bound,
        *,
        chunk: str | int | timedelta | None = None,
        chunk_column: str | None = None,
        save_watermark: bool = False,
        allow_duplicates: bool = False,
        **options: Any,
    ) -> Report:
        """Loads `[start, end)` of one model again. If it is interrupted, the same call does the rest."""
        asked = {
            "model": model,
            "start": text_of(start),
            "end": text_of(end),
            "chunk": text_of(chunk),
            "chunk_column": chunk_column,
            "save_watermark": save_watermark,
            "allow_duplicates": allow_duplicates,
        }
        return Host(self._functions).run({"replay": asked}, **self._request, options=run_options(options))


def run(models: Model | Iterable[Model], **options: Any) -> Report:
    """Does the loads of these models that are due. It is short for `Project(models).run(**options)`."""
    return Project(models).run(**options)
