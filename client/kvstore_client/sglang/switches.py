"""The traits that SGLang's flags and environment variables add to a namespace, by the rules in switches.yaml."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kvstore_client.engine.fingerprint import content_digest, fingerprint
from kvstore_client.sglang import compat

_MAX_SHOWN_CHARS = 64


class Rule(NamedTuple):
    """switches.yaml describes the fields."""

    name: str
    condition: str
    unused: Sequence[Any] = ()
    only: Sequence[Any] | None = None
    if_given: bool = False
    follows: str | None = None
    known_by: str | None = None


class Table(NamedTuple):
    rules: list[Rule]
    rounding: list[str]
    classified: set[str]


@functools.cache
def table() -> Table:
    listed = yaml.safe_load(resources.files(__package__).joinpath("switches.yaml").read_text())
    rules = [Rule(name, when, **rule) for when, rules in listed["matter"].items() for name, rule in rules.items()]
    others = f"{listed['covered']} {listed['rounding']} {listed['neutral']}".split()
    return Table(rules, listed["rounding"].split(), {rule.name.partition(".")[0] for rule in rules}.union(others))


def files() -> dict[str, str]:
    """What stands for each path that a switch names. It reads the files, so call it soon after SGLang has."""
    return {
        rule.name: _identify(rule, str(path)) for rule in table().rules if rule.known_by and (path := _value(rule.name))
    }


def traits(
    identities: Mapping[str, str], *, kv_is_fp8: bool, has_mistral_files: bool, index_topk: int | None
) -> dict[str, str]:
    """`identities` are those from `files`. A switch that is left alone adds nothing."""
    is_deterministic = bool(compat.flag("enable_deterministic_inference"))
    holds = {
        "always": True,
        "with_draft": compat.has_draft(),
        "with_indexer": index_topk is not None,
        "with_mistral_files": has_mistral_files,
        "with_fp8_kv": kv_is_fp8,
        "with_wider_kv": not kv_is_fp8,
        "deterministic": is_deterministic,
    }
    followed = {"index_topk": index_topk, "quantization": compat.flag("quantization"), None: None}
    rules = [rule for rule in table().rules if holds[rule.condition]]
    if is_deterministic:
        rules += [Rule(name, "deterministic") for name in table().rounding]
    defaults, found = compat.defaults(), {}
    for rule in rules:
        value = _value(rule.name)
        unused = (None, _default(defaults, rule.name), followed[rule.follows], *rule.unused)
        matters = value not in unused and (rule.only is None or value in rule.only)
        if matters and (not rule.if_given or compat.is_given(rule.name)):
            found[rule.name] = identities.get(rule.name) or shown(value)
    return found


def unclassified() -> Iterator[str]:
    """The switches in use that are newer than switches.yaml."""
    defaults = compat.defaults()
    for name in defaults.keys() - table().classified:
        if _value(name) not in (None, _default(defaults, name)):
            yield name


def _value(name: str) -> Any:
    if name[0].isupper():
        return compat.variable(name)
    name, _, key = name.partition(".")
    value = compat.flag(name)
    if key and value:
        return (json.loads(value) if isinstance(value, str) else value).get(key)
    return value


def _default(defaults: Mapping[str, Any], name: str) -> Any:
    default = defaults.get(name)
    return default() if callable(default) else default


def _identify(rule: Rule, path: str) -> str:
    """A value that is no path here, such as inline JSON or the name of a repository, stands for itself."""
    if rule.known_by == "presence":
        return "set"
    read = content_digest if rule.known_by == "content" else fingerprint
    return (os.path.exists(path) and read(Path(path))) or shown(path)


def shown(value: Any) -> str:
    """As a trait. A long value stands as its digest, since a namespace has a limit."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    return (
        text if len(text) <= _MAX_SHOWN_CHARS else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    )
