"""What a rule is: a small named function that yields problems."""

from __future__ import annotations

from typing import Callable, Iterator, List, NamedTuple

from ipucli.core.errors import Severity
from ipucli.planning.draft import Draft

UNCHANGED: object = object()


class Problem(NamedTuple):
    """`option` may be `mapping.key`. With `becomes`, the option takes that value from here on.

    Write a fix as `set OPTION: VALUE`: the tests paste in each one, and see the problem go.
    One that `is_mild` is only a note.
    """

    option: str
    message: str
    hint: str | None = None
    becomes: object = UNCHANGED
    is_mild: bool = False


Problems = Iterator[Problem]
Check = Callable[[Draft], Problems]


class Rule(NamedTuple):
    """The check's docstring is the rule's entry in the docs.

    A rule that is `ipu_only` does not stop a run on the host. After a problem, the options
    that it `spoils` mean nothing, and later rules that read them are dropped.
    """

    name: str
    severity: Severity
    check: Check
    ipu_only: bool
    spoils: tuple[str, ...]


class Rules(List[Rule]):
    """The rules of one topic, in the order in which they run."""

    def error(
        self, name: str, *, ipu_only: bool = False, spoils: tuple[str, ...] = ()
    ) -> Callable[[Check], Check]:
        return self._adding(name, Severity.ERROR, ipu_only, spoils)

    def warning(self, name: str, *, ipu_only: bool = False) -> Callable[[Check], Check]:
        return self._adding(name, Severity.WARNING, ipu_only, ())

    def note(self, name: str) -> Callable[[Check], Check]:
        return self._adding(name, Severity.NOTE, False, ())

    def _adding(
        self, name: str, severity: Severity, ipu_only: bool, spoils: tuple[str, ...]
    ) -> Callable[[Check], Check]:
        def add(check: Check) -> Check:
            self.append(Rule(name, severity, check, ipu_only, spoils))
            return check

        return add
