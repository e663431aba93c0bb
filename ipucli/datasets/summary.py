"""What was understood of the data on disk, for the user to check."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from ipucli.datasets.catalogue import Split


class SplitSummary(NamedTuple):
    """`where` reads well after "40 images". `per_class` is None for a format that is streamed."""

    where: str
    size: int
    per_class: list[int] | None


class DataSummary(NamedTuple):
    """`skipped` says of each file why it cannot be used. `ignored` are files of other kinds."""

    splits: Mapping[Split, SplitSummary]
    class_names: tuple[str, ...]
    skipped: list[str]
    ignored: list[str]

    def record(self) -> dict[str, object]:
        return {
            **{split.value: summary._asdict() for split, summary in self.splits.items()},
            "class_names": list(self.class_names),
            "skipped": self.skipped,
            "ignored_files": len(self.ignored),
        }
