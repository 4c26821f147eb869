"""Validates arguments by a tool's own JSON Schema, in time that grows in line with their size.

Python's `re` lacks `\\p{L}` and has no timeout, so the keywords with patterns use `regex`.
jsonschema-rs would be shorter, but nothing can stop it, and a union that refers to itself takes
it seconds at a depth of 15.
"""

import time
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry

from toolcrib.toolkit.schema import Schema

SECONDS = 0.1
"""Of CPU, for one check and for one match. A large input gets more, by its length."""
SECONDS_PER_VALUE = 500e-6
SECONDS_PER_CHAR = 1e-6
MAX_FAULTS = 20
"""Of the whole, or of one option of a union. The best of them is reported."""

Faults = Iterator[ValidationError]

_deadline: ContextVar[float] = ContextVar("deadline")
_STOCK = Draft202012Validator.VALIDATORS


class Checker:
    def __init__(self, schema: Schema, draft_uri: str) -> None:
        """The schema must be `standardized`."""
        draft = validator_for({"$schema": draft_uri}, default=Draft202012Validator)
        keywords = {
            "pattern": _pattern,
            "patternProperties": _pattern_properties,
            "additionalProperties": _additional_properties,
            "uniqueItems": _unique_items,
            "$ref": _reference,
            "anyOf": partial(_union, exactly_one=False),
            "oneOf": partial(_union, exactly_one=True),
            **({"items": _items} if draft is Draft202012Validator else {}),
        }
        # With a registry of its own, it fetches no `$ref` from the network.
        self._validator = extend(draft, keywords)(schema, registry=Registry())  # type: ignore[no-untyped-call]

    def fault_in(self, arguments: Any) -> ValidationError | None:
        """Raises TimeoutError for a slow check, and any other error for a broken schema."""
        _deadline.set(time.thread_time() + SECONDS + _seconds_for(arguments))
        fault: ValidationError | None = best_match(
            islice(self._validator.iter_errors(arguments), MAX_FAULTS)
        )
        return fault


def _seconds_for(value: Any) -> float:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return SECONDS_PER_VALUE + sum(map(_seconds_for, value))
    return SECONDS_PER_VALUE + (SECONDS_PER_CHAR * len(value) if isinstance(value, str) else 0)


def _seconds_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    seconds = min(_seconds_left(), SECONDS + SECONDS_PER_CHAR * len(text))
    return bool(regex.search(pattern, text, timeout=seconds))


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Faults:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("This does not match the pattern")


def _pattern_properties(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Faults:
    for name in value if isinstance(value, dict) else ():
        for pattern, field in patterns.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], field, path=name, schema_path=pattern)


def _additional_properties(validator: Any, others: Any, value: Any, schema: Schema) -> Faults:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        matched = {name: True for name in value if any(_matches(p, name) for p in patterns)}
        schema = {"properties": {**schema.get("properties", {}), **matched}}
    yield from _STOCK["additionalProperties"](validator, others, value, schema)


def _unique_items(validator: Any, unique: bool, value: Any, schema: Schema) -> Faults:
    """The stock keyword compares every pair of objects."""
    if unique and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield ValidationError("This has an item twice")


def _canonical(value: Any) -> str:
    """Text that is the same for equal JSON values: 1.0 equals 1, and true does not."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _union(
    validator: Any, options: list[Any], value: Any, schema: Schema, *, exactly_one: bool
) -> Faults:
    """The stock keywords keep every fault of every option, and quote the whole value."""
    faults: list[ValidationError] = []
    fitting = 0
    for at, option in enumerate(options):
        _seconds_left()
        if found := list(islice(validator.descend(value, option, schema_path=at), MAX_FAULTS)):
            faults += found
        elif exactly_one:
            fitting += 1
        else:
            return
    if fitting > 1:
        yield ValidationError("This fits more than one option")
    elif not fitting:
        yield ValidationError("This fits no option", context=faults)


def _reference(validator: Any, ref: str, value: Any, schema: Schema) -> Faults:
    """Unions that refer to themselves double the work at each level of the input."""
    _seconds_left()
    yield from _STOCK["$ref"](validator, ref, value, schema)


def _items(validator: Any, items: Any, value: Any, schema: Schema) -> Faults:
    """Schemas that name no draft often list a tuple's places here, as draft 7 did."""
    keyword = "prefixItems" if isinstance(items, list) else "items"
    yield from _STOCK[keyword](validator, items, value, schema)
