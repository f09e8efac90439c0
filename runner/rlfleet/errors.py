"""Errors that users see. Each message stands alone, without a traceback."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

FieldPath = tuple[str | int, ...]
NO_VALUE: Any = ...


class RlfleetError(Exception):
    """The base of every error that rlfleet raises on purpose."""

    exit_status = 1


class InputError(RlfleetError):
    """Bad input: a file, a flag or a name."""

    exit_status = 2


class StoreError(RlfleetError):
    """The store refused a request or could not be reached."""


class DamagedError(StoreError):
    """An object that a record names is missing, or does not match its checksum."""


class MemberFault(RlfleetError):
    """One member of a batch is to blame, and the others can go on without it."""

    def __init__(self, message: str, member: int) -> None:
        super().__init__(message)
        self.member = member


class Mistake(InputError):
    """A wrong value at `path`, which is relative until `within` has led it to a file's root."""

    def __init__(self, problem: str, path: FieldPath = (), value: Any = NO_VALUE) -> None:
        super().__init__(problem)
        self.problem, self.path, self.value = problem, path, value
        self.others: list[Mistake] = []

    @staticmethod
    def of_all(mistakes: "list[Mistake]") -> "Mistake":
        """One exception that reports all of `mistakes`."""
        first, *others = (each for mistake in mistakes for each in mistake.all())
        first.others = others
        return first

    def restate(self, problem: str, path: FieldPath) -> None:
        """Makes this a mistake of another field, whose own value is not the trouble."""
        self.problem, self.path, self.value = problem, path, NO_VALUE

    def all(self) -> "list[Mistake]":
        return [self, *self.others]


@contextmanager
def within(*path: str | int) -> Iterator[None]:
    """Places the mistakes raised in the block under `path`."""
    try:
        yield
    except Mistake as raised:
        for mistake in raised.all():
            mistake.path = (*path, *mistake.path)
        raise


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or else lists them."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    if not by_lower_case:
        return "There is none to choose from."
    options = sorted(by_lower_case.values())
    return f"Choose from: {', '.join(options[:30])}{', ...' if len(options) > 30 else '.'}"


def masked(text: str) -> str:
    """`text` without the user names and passwords of its URLs."""
    return re.sub(r"://[^\s/@:]*(:[^\s@]*)?@", "://***@", text)


def describe(error: BaseException) -> str:
    """One line on the cause of a failure."""
    return str(error) if isinstance(error, RlfleetError) else f"{type(error).__name__}: {error}"
