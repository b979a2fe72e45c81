"""Typed settings, declared as annotated attributes of a policy's class."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")

_TAKEN = ("cluster", "extra_topics", "inherit", "now", "random", "start")


@dataclass(frozen=True)
class _Setting:
    default: object
    description: str


def setting(default: T, description: str) -> T:
    """Declares a setting, as in `depth: int = setting(3, "How far to look.")`.

    Its type may be `bool`, `int`, `float`, `str` or a `Literal`, or a `list`, `dict` or union of those.
    """
    return cast(T, _Setting(default, description))


def declared(policy: type) -> dict[str, _Setting]:
    """The settings of a policy's class."""
    attributes = {name: value for base in reversed(policy.__mro__) for name, value in vars(base).items()}
    settings = {name: value for name, value in attributes.items() if isinstance(value, _Setting)}
    if taken := next((name for name in settings if name in _TAKEN), None):
        raise TypeError(f"the setting {taken!r} of {policy.__name__} needs another name, since every policy has that")
    return settings


def resolve(policy: type, given: Mapping[str, object]) -> dict[str, object]:
    """The value of each setting. Raises `ValueError` for an unknown one or one of the wrong type."""
    known, hints = declared(policy), get_type_hints(policy)
    for name, value in given.items():
        if name not in known:
            expected = f"expected one of {', '.join(known)}" if known else "there are none"
            raise ValueError(f"unknown setting {name!r}, {expected}")
        hint = hints.get(name, type(known[name].default))
        if not _matches(value, hint):
            raise ValueError(f"{name}: expected {hint if get_origin(hint) else hint.__name__}, not {json.dumps(value)}")
    return {name: copy.deepcopy(given.get(name, known[name].default)) for name in known}


def _matches(value: object, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_matches(value, choice) for choice in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin is list:
        return isinstance(value, list) and all(_matches(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_matches(item, arguments[1]) for item in value.values())
    if hint is float:
        return type(value) in (int, float)
    return hint in (Any, object) or type(value) is (hint or NoneType)
