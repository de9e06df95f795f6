"""The exceptions, each named for what the caller can do about it."""

from ashore._reports import Report


class AshoreError(Exception):
    """The base of all of them. `report` says what a run did, if it got as far as that."""

    report: Report | None = None


class UsageError(AshoreError, ValueError):
    """The arguments, the model or the project file are wrong. Nothing was touched."""


class BadRowError(AshoreError):
    """A row cannot be stored as it is, or a check has failed. The load was rolled back."""


class SourceError(AshoreError):
    """The source cannot be found or read."""


class DestinationError(AshoreError):
    """The destination cannot be reached, or has refused the load."""


class StateError(AshoreError):
    """The stored state does not go with the source, the model or the table. The message has the ways out."""


class TransientError(AshoreError):
    """A lost connection or a deadlock outlasted the retries. The same load may succeed later."""


class UnsettledError(AshoreError):
    """It is not known whether the load has committed. With a `load_id` or state, it is safe to do again."""


_BY_KIND: dict[str, type[AshoreError]] = {
    "usage": UsageError,
    "bad_row": BadRowError,
    "source": SourceError,
    "destination": DestinationError,
    "state": StateError,
    "transient": TransientError,
    "unsettled": UnsettledError,
}


def of_kind(kind: str, message: str) -> AshoreError:
    return _BY_KIND.get(kind, AshoreError)(message)
