"""YAML as a tree of text with line numbers.

The tree is built from the parser's events, so nothing is constructed, no tag is obeyed, and
limits apply before a file can exhaust the stack or the memory.
"""

from __future__ import annotations

import codecs
from typing import Any, Iterator, NamedTuple

import yaml

from ipucli.core.errors import InputError
from ipucli.core.kinds import Raw
from ipucli.core.words import quote

MOST_BYTES = 32 * 2**20
MOST_DEPTH = 100
MOST_VALUES_IN_ENTRY = 100_000
MOST_VALUES_IN_FILE = 10_000_000
MERGE_KEY = "<<"

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "seq", "map")}
_MARKS = [  # UTF-32 comes first because its little-endian mark begins with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class Node(NamedTuple):
    """Text, null, a list, or a mapping as a tuple of pairs, since keys may repeat.

    `size` and `depth` are as they would be with every alias written out.
    """

    value: str | list[Node] | tuple[Pair, ...] | None
    line: int
    size: int = 1
    depth: int = 0


class Pair(NamedTuple):
    key: str
    line: int
    node: Node


def decode(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def parse(text: str) -> Node:
    """The one document in `text`. An empty text gives a null."""
    try:
        documents = [node for node in _TreeBuilder(text).documents() if node.value is not None]
    except yaml.YAMLError as error:
        raise _syntax_error(error, text) from None
    except UnicodeError:
        raise _invalid("it holds bytes that are not text", "save it as UTF-8", None) from None
    if len(documents) > 1:
        raise _invalid("a second YAML document begins here", "remove the ---", documents[1].line)
    return documents[0] if documents else Node(None, 1)


def merged(pairs: tuple[Pair, ...]) -> Iterator[Node]:
    """The mappings that `<<` brings in, weakest first.

    Of two `<<` keys the later wins, but within `<<: [a, b]` the earlier does.
    """
    for key, line, node in pairs:
        if key == MERGE_KEY:
            for source in reversed(node.value) if isinstance(node.value, list) else [node]:
                if not isinstance(source.value, tuple):
                    raise _invalid("<< can merge only mappings", "write <<: *anchor", line)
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
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, level: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = f"put &{event.anchor} on an entry above this line"
                raise _invalid(f"nothing above is named &{event.anchor}", hint, line)
            node = self._anchors[event.anchor]
            _check_depth(level + node.depth, line)
            return node
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise _invalid(f"the tag {quote(event.tag)} is not allowed", "write a value", line)
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.value in _NULLS and not event.style and not event.tag
            node = Node(None if is_null else event.value, line)
        else:
            node = self._collection(isinstance(event, yaml.MappingStartEvent), line, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, is_mapping: bool, line: int, level: int) -> Node:
        _check_depth(level, line)
        most = MOST_VALUES_IN_ENTRY if level else MOST_VALUES_IN_FILE
        items, size, depth = [], 1, 0
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(item := self._node(event, level + 1))
            size, depth = size + item.size, max(depth, item.depth + 1)
            if size > most:
                message = f"this holds more than {most:,} values once its aliases are written out"
                raise _invalid(message, "use fewer aliases, or split the file", line)
        if not is_mapping:
            return Node(items, line, size, depth)
        return Node(tuple(map(_pair, items[::2], items[1::2])), line, size, depth)


def _pair(key: Node, value: Node) -> Pair:
    if not isinstance(key.value, str):
        raise _invalid("a key must be a name", "write name: value", key.line)
    return Pair(key.value, key.line, value)


def _check_depth(depth: int, line: int) -> None:
    if depth > MOST_DEPTH:
        raise _invalid(f"this is nested more than {MOST_DEPTH} deep", "flatten it", line)


def _syntax_error(error: yaml.YAMLError, text: str) -> InputError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return _invalid("it holds characters that are not text", "save it as UTF-8", None)
    lines = text.split("\n")
    index = min(error.problem_mark.line, len(lines) - 1)
    if "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
        return _invalid("this line is indented with a tab", "indent with spaces", index + 1)
    if error.context_mark is not None and "flow" in (error.context or ""):
        hint = "close it, and put a comma between its items"
        return _invalid("a [ or { is not closed", hint, error.context_mark.line + 1)
    hint = "check the indentation, and that each key is followed by a colon and a space"
    return _invalid(f"this is not YAML: {error.problem}", hint, index + 1)


def _invalid(message: str, hint: str, line: int | None) -> InputError:
    return InputError("invalid-file", message, hint, line)
