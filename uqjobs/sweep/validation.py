"""Checking values against a group of settings, with one message that says where the fault is and how to mend it."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic.fields import FieldInfo

from uqjobs.errors import InputError, suggest
from uqjobs.sweep.axes import KINDS, Drawn

type PathOf = Callable[[str], str]  # where in the file a key was written; "" gives the group's own place


def validate[S: BaseModel](
    schema: type[S], values: Mapping[str, Any], path_of: PathOf, other_keys: tuple[str, ...] = ()
) -> S:
    """`other_keys` are valid in the same place but handled elsewhere; they are only offered as choices."""
    try:
        settings = schema.model_validate({key: _rounded(value, schema, key) for key, value in values.items()})
    except ValidationError as error:
        raise InputError(_explain(error, schema, values, path_of, other_keys)) from None
    for key, value in values.items():
        # pydantic takes true for 1.
        if key in schema.model_fields and _has_boolean(value) and not _has_boolean(getattr(settings, key)):
            raise InputError(f"{path_of(key)}: {shown(value)} is not valid: a number is needed, not true or false.")
    return settings


def is_one_line(name: str) -> bool:
    """Whether a name has something to show, and no line break or terminal control code."""
    return bool(name.strip()) and all(unicodedata.category(character) not in ("Cc", "Cs") for character in name)


def shown(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _explain(
    error: ValidationError, schema: type[BaseModel], values: Mapping[str, Any], path_of: PathOf, others: tuple[str, ...]
) -> str:
    # A misspelt key is the cause of the missing one, so it goes first.
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    fault = faults[0]
    if not fault["loc"]:
        return f"{path_of('')}: {_reason(fault)}."
    key, *inner = map(str, fault["loc"])
    field = schema.model_fields.get(key)
    leaves = list(_leaves(field.annotation)) if field else []
    nested = next((leaf for leaf in leaves if isinstance(leaf, type) and issubclass(leaf, BaseModel)), None)
    if nested and inner and field and get_origin(field.annotation) is dict:  # named entries, perhaps written short
        entry = _before_validation(field, values[key])[fault["loc"][1]]
        validate(nested, entry, lambda name: f"{path_of(key)}.{inner[0]}.{name}".rstrip("."))
    elif nested and inner:
        validate(nested, values[key], lambda name: f"{path_of(key)}.{name}".rstrip("."))
    if fault["type"] == "extra_forbidden":
        return f"{path_of(key)}: unknown key. {suggest(key, [*schema.model_fields, *others])}"
    if key not in values:
        return f"{path_of(key)} is required."
    value = values[key]
    start = f"{path_of(key)}: {shown(value)} is not valid"
    if isinstance(value, dict) and value and not nested:
        return f"{start}: a mapping here must be an axis. {suggest(next(iter(value)), KINDS)}"
    if field and get_origin(field.annotation) is Literal:
        return f"{start}. {suggest(value, leaves)}"
    reasons = dict.fromkeys(
        _reason(each) for each in faults if each["loc"][:1] == (key,) and each["type"] != "too_short"
    )
    return f"{start}: {', or '.join(reasons) or _reason(fault)}.{_hint(value, fault['type'], leaves)}"


def _before_validation(field: FieldInfo, value: Any) -> Any:
    for mark in field.metadata:
        value = cast(Any, mark.func)(value) if isinstance(mark, BeforeValidator) else value
    return value


def _reason(fault: Any) -> str:
    reason = (
        fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").replace("valid tuple", "list")
    )
    return reason[0].lower() + reason[1:].replace(" after validation", "").replace("Field required", "it is too short")


def _hint(value: Any, fault_type: str, leaves: list[Any]) -> str:
    if fault_type == "tuple_type" and value is not None:
        return f" Write [{value}]."
    if isinstance(value, list) and fault_type.endswith(("_type", "literal_error")):
        return f" To try each value, write {{grid: {shown(value)}}}."
    if str(value).lower() == "none" and type(None) in leaves:
        return " Write null for none."
    return ""


def _leaves(annotation: Any) -> Iterator[Any]:
    """The plain types and literal values that an annotation is made of."""
    if not get_args(annotation):
        yield annotation
    for argument in get_args(annotation):
        yield from _leaves(argument)


def _rounded(value: Any, schema: type[BaseModel], key: str) -> Any:
    if isinstance(value, list):
        return [_rounded(item, schema, key) for item in value]
    if not isinstance(value, Drawn):
        return value
    is_whole = key in schema.model_fields and int in _leaves(schema.model_fields[key].annotation)
    return round(value) if is_whole else float(value)


def _has_boolean(value: Any) -> bool:
    return any(map(_has_boolean, value)) if isinstance(value, list | tuple) else isinstance(value, bool)
