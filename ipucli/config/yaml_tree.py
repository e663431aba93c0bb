"""YAML as a tree of text with line numbers.

The tree is built from the parser's events, so nothing is constructed, no tag is obeyed, and
limits apply before a file can exhaust the stack or the memory.
"""

from __future__ import annotations

import sys
from typing import Any, Iterator, NamedTuple

import yaml

from ipucli.config.text import QuotedValues, without_curly_quotes
from ipucli.config.yaml_errors import explain, invalid_file
from ipucli.core.errors import InputError
from ipucli.core.kinds import QuotedText, Raw
from ipucli.core.text import did_you_mean, quote

MOST_BYTES = 32 * 2**20
MOST_DEPTH = 100
MOST_VALUES_IN_ENTRY = 100_000
MOST_ALIASED_VALUES = 10_000_000
MERGE_KEY = "<<"

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "seq", "map")}


class Node(NamedTuple):
    """Text, null, a list, or a mapping as a tuple of pairs, since keys may repeat.

    `size` and `depth` are as they would be with every alias written out.
    """

    value: str | list[Node] | tuple[Pair, ...] | None
    line: int
    size: int = 1
    depth: int = 0


class Pair(NamedTuple):
    """`columns` span the key, and the value too if it ends on the key's line."""

    key: str
    line: int
    node: Node
    columns: tuple[int, int] | None = None


def parse(text: str, written: str | None = None) -> Node:
    """The one document in `text`, which may be `written` after tidying. Empty, it gives a null."""
    quoted = QuotedValues(written, text) if written and written != text else None
    try:
        nodes = _TreeBuilder(text, quoted).documents()
        documents = [node for node in nodes if node.value is not None]
    except yaml.YAMLError as error:
        raise explain(error, text) from None
    except UnicodeError:
        raise invalid_file("it holds bytes that are not text", "save it as UTF-8", None) from None
    if len(documents) > 1:
        raise invalid_file(
            "a second YAML document begins here", "remove the ---", documents[1].line
        )
    return documents[0] if documents else Node(None, 1)


def merged(pairs: tuple[Pair, ...]) -> Iterator[Node]:
    """The mappings that `<<` brings in, weakest first.

    Of two `<<` keys the later wins, but within `<<: [a, b]` the earlier does.
    """
    for key, line, node, _ in pairs:
        if key == MERGE_KEY:
            for source in reversed(node.value) if isinstance(node.value, list) else [node]:
                if not isinstance(source.value, tuple):
                    raise invalid_file("<< can merge only mappings", "write <<: *anchor", line)
                yield source


def flattened(pairs: tuple[Pair, ...]) -> dict[str, Pair]:
    """A mapping's pairs by key, with its merges applied."""
    inherited: dict[str, Pair] = {}
    for source in merged(pairs):
        assert isinstance(source.value, tuple)
        inherited.update(flattened(source.value))
    own: dict[str, Pair] = {}
    for pair in pairs:
        if pair.key in own:
            raise duplicate(pair.key, own[pair.key].line, pair.line)
        if pair.key != MERGE_KEY:
            own[pair.key] = pair
    return {**inherited, **own}


def plain(node: Node) -> Raw:
    if isinstance(node.value, list):
        return [plain(item) for item in node.value]
    if isinstance(node.value, tuple):
        return {key: plain(pair.node) for key, pair in flattened(node.value).items()}
    return node.value


def duplicate(key: str, first_line: int, line: int) -> InputError:
    message = f"{quote(key)} is set twice, first on line {first_line}"
    return InputError("duplicate-key", message, "remove one of the two", line)


class _TreeBuilder:
    def __init__(self, text: str, quoted: QuotedValues | None) -> None:
        self._quoted = quoted
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._anchors: dict[str, Node] = {}
        self._aliased = 0
        self._last_event: Any = None

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, level: int) -> Node:
        line, self._last_event = event.start_mark.line + 1, event
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, level)
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise invalid_file(f"the tag {quote(event.tag)} is not allowed", "write a value", line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self._scalar(event), line)
        else:
            node = self._collection(isinstance(event, yaml.MappingStartEvent), line, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int, level: int) -> Node:
        if anchor not in self._anchors:
            hint = did_you_mean(anchor, self._anchors) or f"put &{anchor} on an entry above"
            raise invalid_file(f"nothing above is named &{anchor}", hint, line)
        node = self._anchors[anchor]
        _check_depth(level + node.depth, line)
        self._aliased += node.size
        if self._aliased > MOST_ALIASED_VALUES:
            message = f"the aliases up to here stand for more than {MOST_ALIASED_VALUES:,} values"
            raise invalid_file(message, "use fewer aliases, or split the file", line)
        return node

    def _collection(self, is_mapping: bool, line: int, level: int) -> Node:
        _check_depth(level, line)
        items: list[Any] = []
        size, depth = 1, 0
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            item = self._node(event, level + 1)
            if is_mapping:
                pair = self._pair(item, event, level)
                item, size = pair.node, size + 1
            items.append(pair if is_mapping else item)
            size, depth = size + item.size, max(depth, item.depth + 1)
            if size > MOST_VALUES_IN_ENTRY and (level or not is_mapping):
                message = f"this holds more than {MOST_VALUES_IN_ENTRY:,} values, with its aliases"
                raise invalid_file(message, "use fewer aliases, or split the entry", line)
        self._last_event = event
        return Node(tuple(items) if is_mapping else items, line, size, depth)

    def _pair(self, key: Node, key_event: Any, level: int) -> Pair:
        if not isinstance(key.value, str):
            raise invalid_file("a key must be a name", "write name: value", key.line)
        value = self._node(next(self._events), level + 1)
        start, end = key_event.start_mark, self._last_event.end_mark
        end = end if end.line == start.line else key_event.end_mark
        return Pair(sys.intern(str(key.value)), key.line, value, (start.column, end.column))

    def _scalar(self, event: Any) -> str | None:
        text: str = event.value
        if self._quoted and event.style in ("'", '"'):
            written = self._quoted.as_written(event.start_mark.line, event.start_mark.column)
            return text if written is None else QuotedText(text, written)
        if event.style or event.tag:
            return text
        return None if text in _NULLS else text if text.isascii() else without_curly_quotes(text)


def _check_depth(depth: int, line: int) -> None:
    if depth > MOST_DEPTH:
        raise invalid_file(f"this is nested more than {MOST_DEPTH} deep", "flatten it", line)
