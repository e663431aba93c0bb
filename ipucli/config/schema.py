"""The option table as a JSON Schema, for editors. It knows types; `validate` knows the rest."""

from __future__ import annotations

from typing import Any, Dict, Iterable, Mapping

from ipucli.config import ipu_options
from ipucli.config.catalogue import Catalogue
from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.config.renames import OLD_OPTIONS
from ipucli.config.writer import plain
from ipucli.core.kinds import Boolean, Choice, Integer, Kind, ListOf, Number, Parameters, Ratio
from ipucli.core.parameters import Parameter, Signature
from ipucli.models.builder import NORMS
from ipucli.schedules.curve import WARMUP

Schema = Dict[str, Any]

_CONFIG = {"$ref": "#/definitions/config"}
_KEYS: Mapping[str, Schema] = {
    "extends": {"type": "string", "description": "An entry, a preset, FILE.yml or FILE.yml:NAME."},
    "abstract": {"type": "boolean", "description": "Only a base: it is not checked on its own."},
    "poprun": {"type": "string", "description": "The arguments of the poprun that starts it."},
    "ignore": {"type": ["array", "string"], "description": "Warnings and notes to leave out."},
    "model": {"$ref": "#/definitions/config/properties/model-name"},
    "optim": {"type": "object", "description": "NeMo's optimizer and schedule."},
    "<<": {},
    **{name: {"description": "An old spelling."} for name in OLD_OPTIONS},
}


def json_schema(catalogue: Catalogue) -> Schema:
    properties, mappings = dict(_KEYS), _mappings(catalogue)
    for name, option in OPTIONS.items():
        if option.heading is not Heading.SOURCE:
            kind = catalogue.complete(option.kind)
            value = mappings[name] if isinstance(kind, Parameters) else _value(kind)
            default = plain(option.default, str)
            properties[name] = {**value, "description": option.help, "default": default}
            if "-" in name:
                properties[option.attribute] = {"$ref": f"{_CONFIG['$ref']}/properties/{name}"}
    one_key = "|".join(name.replace("-", "[-_]") for name in mappings)
    config = {
        "type": "object",
        "properties": properties,
        "patternProperties": {rf"^({one_key})\.": {}},
        "additionalProperties": False,
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An ipucli config, or a file of named ones",
        **config,
        "additionalProperties": _CONFIG,
        "definitions": {"config": config},
    }


def _mappings(catalogue: Catalogue) -> dict[str, Schema]:
    """Each takes the keys of every choice, since the choice itself may be inherited."""
    attributes = {name: _value(kind) for name, kind in ipu_options.ATTRIBUTES.items()}
    sdk = {"type": ["object", "null"], "properties": attributes}
    named = Signature({"name": Parameter(Choice(NORMS))})
    return {
        "matrix": {"type": ["object", "null"]},
        "norm-layer": _keys_of([named, *NORMS.values()]),
        "optimizer-params": _keys_of(each.signature for each in catalogue.optimizers.values()),
        "lr-schedule-params": _keys_of(each.signature for each in catalogue.schedules.values()),
        "lr-warmup-params": _keys_of([WARMUP]),
        "ipu-options": sdk,
        "validation-ipu-options": sdk,
    }


def _keys_of(signatures: Iterable[Signature]) -> Schema:
    forms: dict[str, list[Schema]] = {"<<": [{}]}
    for signature in signatures:
        for key, parameter in signature.parameters.items():
            if (form := _value(parameter.kind)) not in forms.setdefault(key, []):
                forms[key].append(form)
    keys = {key: {"anyOf": each} if each[1:] else each[0] for key, each in forms.items()}
    return {"type": ["object", "null"], "properties": keys, "additionalProperties": False}


def _value(kind: Kind) -> Schema:
    """Null is always allowed, since it unsets."""
    if isinstance(kind, ListOf):
        return {"anyOf": [{"type": "array", "items": _value(kind.item)}, _value(kind.item)]}
    if isinstance(kind, Boolean):
        return {"type": ["boolean", "null"]}
    if isinstance(kind, Choice):  # Unquoted, 16.16 is a number to an editor.
        numbers = (float(name) for name in kind.names if name.replace(".", "").isdigit())
        return {"enum": [*kind.names, *numbers, None]}
    if not isinstance(kind, Number):
        return {"type": ["string", "number", "null"]}
    limits = {"minimum": kind.least, "maximum": kind.most}
    limits.update(exclusiveMinimum=kind.above, exclusiveMaximum=kind.below)
    schema: Schema = {word: limit for word, limit in limits.items() if limit is not None}
    if isinstance(kind, Integer):
        whole = {"type": ["integer", "null"], **schema}
        return whole if kind.special is None else {"anyOf": [whole, {"const": kind.special}]}
    # To YAML 1.1, 1e-4 is text.
    text = r"^[\d.]+ */ *[\d.]+$" if isinstance(kind, Ratio) else r"^-?[\d.]+[eE][-+]?\d+$"
    return {"type": ["number", "string", "null"], "pattern": text, **schema}
