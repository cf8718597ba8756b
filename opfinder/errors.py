"""The errors that opfinder reports on purpose. A message names the cause and the next step."""

from collections.abc import Sequence


class OpfinderError(Exception):
    exit_code = 1


class NotFoundError(OpfinderError):
    """The query names nothing in the source."""

    def __init__(self, message: str, suggestions: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.suggestions = tuple(suggestions)


class UsageError(OpfinderError):
    """An option or argument cannot be used as given."""

    exit_code = 2


class SourceError(OpfinderError):
    """The PyTorch source, or its index, cannot be used."""

    exit_code = 2
