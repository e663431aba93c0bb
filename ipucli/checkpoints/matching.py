"""Gives a model's layers the stored weights that have their names."""

from __future__ import annotations

import re
from typing import Iterable, Mapping, NamedTuple

from ipucli.core.arrays import Array
from ipucli.models.graph import Graph

# The names that Keras gives to unnamed layers with weights, and the number that it appends.
_AUTOMATIC_NAME = re.compile(
    r"(dense|(?:depthwise_|separable_)?conv2d|(?:batch|group|layer)_normalization|normalization"
    r"|p_re_lu)(?:_(\d+))?"
)


class Match(NamedTuple):
    """`weights` are those of the `loaded` layers. `left` says of each other layer why it got none.

    `skipped` are the file's layers that the model has no name for. `renumbered` maps the file's
    names that Keras made up to the model's.
    """

    weights: dict[str, Array]
    loaded: list[str]
    left: dict[str, str]
    skipped: list[str]
    renumbered: dict[str, str]


def match_layers(stored: Mapping[str, Array], graph: Graph, *, is_foreign: bool) -> Match:
    """A layer gets all of its weights or none. Another program has written a foreign file."""
    by_layer: dict[str, dict[str, Array]] = {}
    for name, array in graph.with_current_names(stored).items():
        by_layer.setdefault(name.partition("/")[0], {})[name.partition("/")[2]] = array
    layers = [layer for layer in graph.layers if layer.weights]
    renamed = _renumbered(by_layer, (layer.name for layer in layers)) if is_foreign else {}
    by_layer = {renamed.get(name, name): arrays for name, arrays in by_layer.items()}
    match = Match({}, [], {}, [], {old: new for old, new in renamed.items() if old != new})
    for layer in layers:
        arrays = by_layer.pop(layer.name, {})
        if fault := _misfit(arrays, {weight.name: weight.shape for weight in layer.weights}):
            match.left[layer.name] = fault
        else:
            match.loaded.append(layer.name)
            match.weights.update({f"{layer.name}/{w.name}": arrays[w.name] for w in layer.weights})
    return match._replace(skipped=[*by_layer])


def _misfit(arrays: Mapping[str, Array], wanted: Mapping[str, tuple[int, ...]]) -> str | None:
    if not arrays:
        return "is not in the file"
    for name in {**wanted, **arrays}:
        if name not in arrays or name not in wanted:
            return f"has {'no' if name in wanted else 'a further'} {name} in the file"
        if arrays[name].shape != wanted[name]:
            return f"has a {name} of {[*arrays[name].shape]} in the file, not {[*wanted[name]]}"
    return None


def _renumbered(stored: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """Keras counts on from the models built before, so a second one has dense_2 for dense."""
    ours, renamed = _numbered(wanted), {}
    for kind, theirs in _numbered(stored).items():
        own = ours.get(kind, [])
        shifts = {number - other for (number, _), (other, _) in zip(theirs, own)}
        if len(theirs) == len(own) and len(shifts) == 1:
            renamed.update({name: other for (_, name), (_, other) in zip(theirs, own)})
    return renamed


def _numbered(names: Iterable[str]) -> dict[str, list[tuple[int, str]]]:
    kinds: dict[str, list[tuple[int, str]]] = {}
    for found in filter(None, map(_AUTOMATIC_NAME.fullmatch, names)):
        kinds.setdefault(found[1], []).append((int(found[2] or 0), found[0]))
    return {kind: sorted(numbered) for kind, numbered in kinds.items()}
