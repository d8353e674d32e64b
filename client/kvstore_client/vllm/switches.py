"""Reads vLLM's configuration and environment variables for the rules in switches.yaml."""

import dataclasses
import enum
import functools
import os
from collections.abc import Mapping
from importlib import resources
from typing import Any

import torch
import vllm
from pydantic.fields import FieldInfo
from vllm.envs import environment_variables

from kvstore_client.engine.switches import Switches


def rules_for(vllm_config: Any) -> Switches:
    @functools.cache
    def read(name: str) -> Any:
        if name in environment_variables:
            return _plain(environment_variables[name]()) if name in os.environ else None
        return _plain(getattr(vllm_config, name, None))

    return Switches(resources.files(__package__).joinpath("switches.yaml").read_text(), read, lambda _: True)


def traits(vllm_config: Any, facts: Mapping[str, Any]) -> dict[str, str]:
    rules, its_defaults = rules_for(vllm_config), defaults(vllm_config)
    rules.warn_of_newer(its_defaults, f"vLLM {vllm.__version__}")
    return rules.traits(its_defaults, rules.read_files(), facts)


def defaults(vllm_config: Any) -> dict[str, Any]:
    """Those of the variables that are set, and of the fields of every part of the configuration that is in use."""
    found = {name: _when_unset(name) for name in environment_variables if name in os.environ}
    for outer in dataclasses.fields(vllm_config):
        if dataclasses.is_dataclass(config := getattr(vllm_config, outer.name)):
            found |= {f"{outer.name}.{field.name}": _default(field) for field in dataclasses.fields(config)}
        else:
            found[outer.name] = _default(outer)
    return found


def _when_unset(name: str) -> Any:
    value = os.environ.pop(name)
    try:
        return _plain(environment_variables[name]())
    finally:
        os.environ[name] = value


def _default(field: dataclasses.Field[Any]) -> Any:
    if isinstance(field.default, FieldInfo):
        return None if field.default.is_required() else _plain(field.default.get_default(call_default_factory=True))
    if field.default_factory is not dataclasses.MISSING:
        return _plain(field.default_factory())
    return None if field.default is dataclasses.MISSING else _plain(field.default)


def _plain(value: Any) -> Any:
    """The value as JSON would hold it, which is how the rules name values."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not hasattr(value, "to_json_string"):
        return {field.name: _plain(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_plain, value if isinstance(value, list | tuple) else sorted(value, key=str)))
    if isinstance(value, enum.Enum):
        return value.name
    return str(value) if isinstance(value, torch.dtype) else value
