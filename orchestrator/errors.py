"""Errors that a user can act on. The command prints them without a traceback."""

import difflib
from collections.abc import Iterable

INTERRUPTED = 130  # the exit code after Ctrl-C


class VerdiffError(Exception):
    """An error that names its cause and its remedy."""

    exit_code = 3

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class InputError(VerdiffError):
    """An error in the user's command, or a file that cannot be used."""

    exit_code = 2


class BuildError(VerdiffError):
    """An environment could not be built or does not import."""


def did_you_mean(given: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest choice, or an empty string if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(given.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[nearest[0]]}?" if nearest else ""
