"""One call of the native module, and what that asks of Python meanwhile."""

import importlib
import json
import logging
import os
import sys
from collections.abc import Callable, Generator, Mapping
from functools import reduce
from typing import Any

from ashore import _native
from ashore._errors import BadRowError, SourceError, of_kind
from ashore._frames import frames
from ashore._reports import Report, report_of
from ashore._values import bound

Function = Callable[[Any, Any], object]
Spread = Callable[[str, list[list[str]]], dict[str, Any]]

_log = logging.getLogger("ashore")


def _imported(name: str, folder: str) -> Any:
    """The module is looked for beside the project file first."""
    module, path = name.split(":")
    if (folder := os.path.abspath(folder)) not in sys.path:
        sys.path.insert(0, folder)
    return reduce(getattr, path.split("."), importlib.import_module(module))


class Host:
    """The native module calls its methods on the thread that has called it."""

    def __init__(self, functions: Mapping[str, Function] | None = None, spread: Spread | None = None) -> None:
        self._functions, self._spread = functions or {}, spread
        self._open: dict[int, Generator[object, None, None]] = {}
        self._opened = 0
        #: The first that the user's code has raised.
        self.exception: Exception | None = None

    def is_verbose(self) -> bool:
        return _log.isEnabledFor(logging.DEBUG)

    def log(self, is_warning: bool, message: str) -> None:
        _log.log(logging.WARNING if is_warning else logging.DEBUG, "%s", message, extra={"model": None})

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def open(
        self, name: str, folder: str, bounds: list[tuple[str, str] | None], zone: str | None, flatten: bool
    ) -> int:
        function = self._functions[name] if name in self._functions else _imported(name, folder)
        since, until = (bound(*own, zone) if own else None for own in bounds)
        self._opened += 1
        self._open[self._opened] = frames(function(since, until), flatten)
        return self._opened

    def next(self, number: int) -> object:
        item = next(self._open[number], None)
        if item is None:
            del self._open[number]
        return item

    def fail(self, text: str) -> None:
        raise SourceError(f"the Arrow stream failed: {text}")

    def caught(self, exception: Exception) -> tuple[str, str]:
        """The load's error. That is stored, and the text of the user's own exception may hold a secret."""
        self.exception = self.exception or exception
        if isinstance(exception, BadRowError):
            return "bad_row", str(exception)
        return "source", f"Python raised {type(exception).__name__}"

    def spread(self, model: str, windows: list[list[str]]) -> str:
        assert self._spread
        return json.dumps(self._spread(model, windows))

    def event(self, kind: str, model: str, detail: str) -> None:
        value, extra = json.loads(detail), {"model": model}
        if kind == "started":
            _log.debug("%s: loading%s", model, f" {value}" if value else "", extra=extra)
        elif kind == "progress":
            _log.debug("%s: %d rows so far", model, value, extra=extra)
        elif kind == "notice":
            _log.warning("%s: %s", model, value, extra=extra)
        elif "error" in value:
            _log.error("%s: failed: %s", model, value["error"], extra=extra)
        else:
            counts = ", ".join(f"{count} {name}" for name, count in value["rows"].items())
            _log.info("%s: %s, with rows %s", model, value["status"], counts, extra=extra)

    def send(self, action: object, **request: object) -> Any:
        with self:
            answer = json.loads(_native.execute(json.dumps({"action": action, **request}), self))
        if "error" in answer:
            raise self.exception or of_kind(answer["error_kind"], answer["error"])
        return answer["result"]

    def run(self, action: object, **request: object) -> Report:
        """Raises if a model has failed."""
        report = report_of(self.send(action, **request))
        failed = [result for result in report.models if result.error]
        if not failed:
            return report
        if self.exception:
            raise self.exception
        error = of_kind(str(failed[0].error_kind), "\n".join(f"{result.model}: {result.error}" for result in failed))
        error.report = report
        raise error
