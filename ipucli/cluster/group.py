"""The processes of one job, and what they can do together."""

from __future__ import annotations

from typing import TypeVar

from ipucli.core.arrays import Array

Value = TypeVar("Value")


class Group:
    """A process on its own. In a larger group, all must make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, array: Array) -> Array:
        """The sum of every process's array, element by element."""
        return array

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank. It must be something that JSON can carry."""
        return [value]

    def agree(self, value: Value) -> Value:
        """The first process's value."""
        return self.gather(value)[0]
