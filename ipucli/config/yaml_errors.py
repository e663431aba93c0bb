"""Turns the parser's complaint into the mistake that most likely caused it."""

from __future__ import annotations

import re

import yaml

from ipucli.core.errors import InputError

_CONFLICT = re.compile(r"^<{7}( |$)", re.MULTILINE)
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_EQUALS = re.compile(r"\s*(?:--)?([\w.-]+)\s*=\s*(\S.*)")
_TIGHT_COLON = re.compile(r"\s*([\w.-]+):(\S.*)")
_FLAG = re.compile(r"\s*--([\w.-]+) +([^\\]*[^\\ ])[\\ ]*")


def invalid_file(message: str, hint: str, line: int | None) -> InputError:
    return InputError("invalid-file", message, hint, line)


def explain(error: yaml.YAMLError, text: str) -> InputError:
    if text.startswith("{\\rtf"):
        return invalid_file("this is rich text", "save it as plain text", 1)
    if conflict := _CONFLICT.search(text):
        hint = "keep one side, and remove the markers"
        return invalid_file("a merge conflict begins here", hint, _line_of(conflict))
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        found = _NOT_TEXT.search(text)
        message = f"{found.group()!r} is not text" if found else "this is not text"
        hint = "save the file as plain text, in UTF-8"
        return invalid_file(message, hint, _line_of(found) if found else None)

    lines, context = text.split("\n"), error.context or ""
    index = min(error.problem_mark.line, len(lines) - 1)
    began = min(error.context_mark.line, index) if error.context_mark else index
    if "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
        return invalid_file("this line is indented with a tab", "indent with spaces", index + 1)
    if "escape" in (error.problem or "") or "hexdecimal" in (error.problem or ""):
        message = "between double quotes, a backslash begins an escape"
        return invalid_file(message, "use single quotes", index + 1)
    if "quoted" in context:
        return invalid_file("a quote is not closed", "close it", began + 1)
    if "flow" in context:
        hint = "close it, and put a comma between its items"
        return invalid_file("a [ or { is not closed", hint, began + 1)
    # A line with no key runs on into the next, where the parser then stumbles.
    for suspect in (began if "simple key" in context else index, max(index - 1, 0)):
        if mended := as_pair(lines[suspect]):
            return invalid_file("this line is not `key: value`", f"write {mended}", suspect + 1)
    hint = "check the indentation, and that each key is followed by a colon and a space"
    at = began if "simple key" in context else index
    return invalid_file(f"this is not YAML: {error.problem}", hint, at + 1)


def as_pair(line: str) -> str | None:
    """`key: value` for a line that says so in the syntax of something else."""
    for form in (_EQUALS, _TIGHT_COLON, _FLAG):
        if match := form.fullmatch(line[:200]):
            return f"{match.group(1)}: {match.group(2)}"
    return None


def _line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1
