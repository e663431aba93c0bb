"""`validate --fix`: rewrites misspelt and renamed options, and keeps every other byte."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from ipucli.config import ipu_options, yaml_tree
from ipucli.config.catalogue import CATALOGUE
from ipucli.config.files import DISK, ConfigFile, FileSource, UnusableError
from ipucli.config.layer import ConfigLayer, Merged
from ipucli.config.names import INHERITED_KEYS, OWN_KEYS, SAME_MEANING, option_name, split_key
from ipucli.config.options import EITHER_OR, OPTIONS
from ipucli.config.renames import OLD_OPTIONS, OLD_VALUES, RENAMED_RECIPES, WANDB_KEYS
from ipucli.config.resolve import Resolved, Resolver
from ipucli.config.spelling import evident_name
from ipucli.config.writer import config_record
from ipucli.config.yaml_text import Edit, WrittenText
from ipucli.config.yaml_tree import MERGE_KEY, Pair
from ipucli.core.errors import COMMAND_LINE, InputError, Severity
from ipucli.core.kinds import Boolean, Choice
from ipucli.models.builder import NORMS
from ipucli.schedules.curve import WARMUP

_NAMES = (*OPTIONS, *OLD_OPTIONS, *INHERITED_KEYS, *OWN_KEYS)


class Mended(NamedTuple):
    """`before` and `after` are the whole file."""

    before: WrittenText
    after: WrittenText
    changes: int


class _Unsaved(FileSource):
    def __init__(self, path: Path, text: WrittenText) -> None:
        self._path, self._content = path, text.content

    def read(self, path: Path) -> bytes:
        return self._content if path.resolve() == self._path.resolve() else DISK.read(path)


def mend(path: Path) -> Mended | None:
    """None if there is nothing to mend, or the file cannot be read. Nothing is written."""
    try:
        ConfigFile.read(path, COMMAND_LINE)
    except UnusableError:
        return None
    before = WrittenText.of(DISK.read(path))
    reading, changes = _Reading(path, before), 0
    # Each step can show more to the next: a mended `optimiser` decides which keys its mapping has.
    for step in (_misspelt_options, _misspelt_values, _misspelt_keys, _old_options):
        edits = [*step(reading)]
        with contextlib.suppress(UnusableError):  # Edits that would spoil the YAML are dropped.
            reading, changes = _Reading(path, reading.text.edited(edits)), changes + len(edits)
    return Mended(before, reading.text, changes) if changes else None


class _Reading:
    def __init__(self, path: Path, text: WrittenText) -> None:
        self.path, self.text, self._source = path, text, _Unsaved(path, text)
        self.file = ConfigFile.read(path, COMMAND_LINE, self._source)

    def entries(self) -> list[Resolved]:
        return [*Resolver(ConfigLayer(), source=self._source).all([self.path])]

    def mappings(self) -> Iterator[tuple[Pair, ...]]:
        """Each mapping of options once, however many entries merge it."""
        file, seen = self.file, set()
        waiting = [file.root] if file.is_one_config else [x[0].node for x in file.entries.values()]
        while waiting:
            if isinstance(pairs := waiting.pop().value, tuple) and id(pairs) not in seen:
                seen.add(id(pairs))
                with contextlib.suppress(InputError):
                    waiting += yaml_tree.merged(pairs)
                waiting += (pair.node for pair in pairs if pair.key == "matrix")
                yield pairs


def _misspelt_options(reading: _Reading) -> Iterator[Edit]:
    for pairs in reading.mappings():
        taken = {split_key(pair.key) for pair in pairs}
        for pair in (pair for pair in pairs if pair.key != MERGE_KEY):
            written, key = split_key(pair.key)
            name = _option_meant(written)
            rivals = next((each for each in EITHER_OR if name in each), (name,))
            if name and name != written and not any((rival, key) in taken for rival in rivals):
                taken.add((name, key))
                today = _in_style_of(pair.key, name) + (f".{key}" if key else "")
                yield from reading.text.new_key(pair, today)


def _option_meant(written: str) -> str | None:
    try:
        return written if written in _NAMES else option_name(written, in_file=True)
    except InputError:
        name = SAME_MEANING.get(written) or evident_name(written, _NAMES)
        return None if name in ("plugin", "config", "config-path") else name


def _in_style_of(written: str, name: str) -> str:
    return name.replace("-", "_") if "_" in written.partition(".")[0] else name


def _misspelt_values(reading: _Reading) -> Iterator[Edit]:
    """A model or a schedule that is not known may be a plug-in's, so it is left."""
    for pair in (pair for pairs in reading.mappings() for pair in pairs):
        (name, key), value = split_key(pair.key), pair.node.value
        if name == "extends" and value in [*RENAMED_RECIPES] and value not in reading.file.entries:
            yield from reading.text.new_value(pair, RENAMED_RECIPES[str(value)])
        if key or not isinstance(value, str) or name not in OPTIONS:
            continue
        today, kind = OLD_VALUES.get(name, {}).get(value.lower()), OPTIONS[name].kind
        if not today and name not in ("model-name", "lr-schedule"):
            kind = CATALOGUE.complete(kind)
            if isinstance(kind, Choice) and value.lower() not in map(str.lower, kind.names):
                today = evident_name(value, kind.names) if re.search("[a-z]", value) else None
        if today:
            yield from reading.text.new_value(pair, today)


def _misspelt_keys(reading: _Reading) -> Iterator[Edit]:
    """Only a key that an entry refuses, and on whose meaning all entries agree."""
    meant: dict[tuple[int | None, tuple[int, int] | None], set[tuple[str, ...]]] = {}
    for entry in reading.entries():
        for finding in (each for each in entry.findings if each.rule == "unknown-parameter"):
            if finding.origin.file == str(reading.path):
                keys = _keys_of(finding.option or "", entry)
                meant.setdefault((finding.origin.line, finding.origin.columns), set()).add(keys)
    for pairs in reading.mappings():
        inner = (pair.node.value for pair in pairs if pair.key != MERGE_KEY)
        for siblings in (pairs, *(each for each in inner if isinstance(each, tuple))):
            for pair in siblings:
                known, *others = meant.pop((pair.line, pair.columns), None) or [()]
                start = f"{pair.key.partition('.')[0]}." if siblings is pairs else ""
                today = evident_name(pair.key[len(start) :], known)
                if today and not others and all(start + today != x.key for x in siblings):
                    yield from reading.text.new_key(pair, start + today)


def _keys_of(mapping: str, entry: Resolved) -> tuple[str, ...]:
    config = entry.config
    norms = (key for signature in NORMS.values() for key in signature.parameters)
    keys = {
        "optimizer-params": CATALOGUE.optimizers[config.optimizer].signature.parameters,
        "lr-schedule-params": CATALOGUE.schedules[config.lr_schedule].signature.parameters,
        "lr-warmup-params": WARMUP.parameters,
        "norm-layer": dict.fromkeys(["name", *norms]),
        **dict.fromkeys(["ipu-options", "validation-ipu-options"], ipu_options.ATTRIBUTES),
    }
    return (*keys.get(mapping, ()),)


def _old_options(reading: _Reading) -> Iterator[Edit]:
    """What these mean depends on other options, so each wording is tried on every entry."""
    old = [
        (pair, pairs)
        for pairs in reading.mappings()
        for pair in pairs
        if split_key(pair.key)[0] in OLD_OPTIONS
    ]
    if not old:
        return
    entries = reading.entries()
    expected = _effective(entries)

    def keeps_values(edits: Sequence[Edit]) -> bool:
        with contextlib.suppress(UnusableError):
            return (
                _effective(_Reading(reading.path, reading.text.edited(edits)).entries()) == expected
            )
        return False

    choices = [[*_wordings(reading.text, pair, entries)] for pair, _ in old]
    if keeps_values(likeliest := [edit for each in choices for edit in each[:1]]):
        yield from likeliest
        return
    kept: list[Edit] = []
    for wordings in choices:
        kept += next(([edit] for edit in wordings if keeps_values([*kept, edit])), [])
    yield from kept


def _effective(entries: Sequence[Resolved]) -> list[object]:
    return [
        (
            config_record(each.config),
            [x.rule for x in each.findings if x.severity is Severity.ERROR],
        )
        for each in entries
    ]


def _wordings(text: WrittenText, pair: Pair, entries: Sequence[Resolved]) -> Iterator[Edit]:
    """Today's ways to write an old option, the likeliest first."""
    (name, key), value, written = split_key(pair.key), pair.node.value, text.value_of(pair)
    ways: list[dict[str, str | None]] = []
    if name == "checkpoint-dir":
        output, given = {"checkpoint-output-dir": written}, {"checkpoint-input-dir": written}
        ways = [{**output, **given}, output, given]
    elif name == "checkpoints" and isinstance(value, str):
        logs = (Merged(entry.layers).texts.get("logs-per-epoch", "1") for entry in entries)
        rates = dict.fromkeys(map(str, logs)) if Boolean.WORDS.get(value.lower()) else ["0"]
        ways = [{"ckpts-per-epoch": text.scalar(rate)} for rate in rates]
    elif name == "bn-momentum" and written:
        keys = (*map(text.scalar, ("name", "custom_batch_norm", "momentum")), written)
        ways = [{"norm-layer": "{{{}: {}, {}: {}}}".format(*keys)}]
    elif name == "wandb-params" and key in WANDB_KEYS:
        yield from text.new_key(pair, _in_style_of(pair.key, WANDB_KEYS[key]))
    elif name == "wandb-params" and isinstance(value, tuple):
        names = {each.key: _in_style_of(pair.key, WANDB_KEYS.get(each.key, "")) for each in value}
        yield from text.unnested(pair, names) if all(names.values()) else ()
    for way in ways:
        if all(way.values()):
            yield from text.new_pairs(
                pair, {_in_style_of(pair.key, n): str(v) for n, v in way.items()}
            )
