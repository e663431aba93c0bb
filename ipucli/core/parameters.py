"""The typed keys of a mapping option, such as a schedule's or an optimizer's."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Mapping, NamedTuple

from ipucli.core.errors import InputError
from ipucli.core.kinds import Kind, Raw
from ipucli.core.text import did_you_mean, listing, quote

REQUIRED = object()
# A mapping's values after a Signature has read them, so each is of its Parameter's kind.
ParameterValues = Mapping[str, Any]


class Parameter(NamedTuple):
    """One key. A default of None means that the key may be left out."""

    kind: Kind
    default: object = REQUIRED


class Signature(NamedTuple):
    """The keys that one named choice takes. `check` raises InputError if they do not agree."""

    parameters: Mapping[str, Parameter]
    check: Callable[[ParameterValues], None] | None = None

    def read(
        self, owner: str, given: Mapping[str, Raw]
    ) -> tuple[dict[str, Any], list[tuple[str | None, InputError]]]:
        """The typed values with defaults filled in, and each fault with the key that has it."""
        values: dict[str, Any] = {}
        faults: list[tuple[str | None, InputError]] = []
        for key, parameter in self.parameters.items():
            if key in given:
                try:
                    values[key] = parameter.kind.read(given[key])
                except InputError as error:
                    faults.append((key, error))
            elif parameter.default is not REQUIRED and parameter.default is not None:
                values[key] = parameter.default
        faults += self._wrong_keys(owner, given)
        if self.check and not faults:
            try:
                self.check(values)
            except InputError as error:
                faults.append((None, error))
        return values, faults

    def _wrong_keys(
        self, owner: str, given: Mapping[str, Raw]
    ) -> Iterator[tuple[str | None, InputError]]:
        stray = [key for key in given if key not in self.parameters]
        absent = [key for key in self.parameters if key not in given]
        missing = [key for key in absent if self.parameters[key].default is REQUIRED]
        guesses = {key: did_you_mean(key, absent) for key in stray[:20]}
        for key, guess in guesses.items():
            if guess:  # A misspelt key is one mistake, not a stray key and a missing one.
                missing = [name for name in missing if guess != f"did you mean {name}?"]
                yield key, InputError("unknown-parameter", f"{owner} has no {quote(key)}", guess)
        if foreign := [key for key, guess in guesses.items() if not guess]:
            # So are all the keys of another choice, which is how these mostly come about.
            message = f"{owner} has no {listing(map(quote, foreign), 'or')}"
            hint = f"{owner} takes {listing(self.parameters)}"
            if missing:
                hint, missing = f"{hint}, and needs {listing(missing)}", []
            yield foreign[0], InputError("unknown-parameter", message, hint)
        if missing:
            hint = "add " + ", ".join(f"{k}: {self.parameters[k].kind.metavar}" for k in missing)
            yield None, InputError("missing-parameter", f"{owner} needs {listing(missing)}", hint)
