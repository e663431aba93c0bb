"""What was understood of the data on disk, as rows under a plan or a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from ipucli.core.text import count

if TYPE_CHECKING:
    from ipucli.datasets.summary import DataSummary

_MOST_CLASSES = 20


def data_rows(data: DataSummary) -> Iterator[tuple[str, str]]:
    for number, (split, (where, size, _)) in enumerate(data.splits.items()):
        yield "" if number else "Read", f"{count(size, f'{split.value} image')} {where}"
    counts = [each.per_class for each in data.splits.values() if each.per_class]
    if counts:
        yield "Classes", _classes(data.class_names, [*zip(*counts)])
    if data.groups:
        yield "Groups", data.groups
    skipped = [f"{count(len(data.skipped), 'file')} that cannot be read"] * bool(data.skipped)
    if data.ignored:
        skipped.append(f"{count(len(data.ignored), 'file')} of other kinds, as {data.ignored[0]}")
    if skipped:
        yield "Skipped", "; ".join(skipped)


def _classes(names: tuple[str, ...], counts: list[tuple[int, ...]]) -> str:
    """Each class with its images in each split, as in cat 20+5."""
    if names and len(counts) <= _MOST_CLASSES:
        shown = ("+".join(f"{size:,}" for size in sizes) for sizes in counts)
        return ", ".join(f"{name} ({sizes})" for name, sizes in zip(names, shown))
    totals = [*map(sum, counts)]
    span = f"{min(totals):,} to {max(totals):,}" if min(totals) < max(totals) else f"{totals[0]:,}"
    examples = f", from {names[0]} to {names[-1]}" if names else ""
    return f"{len(counts):,} of {span} images each{examples}"
