"""Turns an engine's flags and environment variables into traits, by a file of rules such as sglang/switches.yaml."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kvstore_client.engine.fingerprint import content_digest, fingerprint
from kvstore_client.engine.traits import as_trait

log = logging.getLogger(__name__)


class Rule(NamedTuple):
    """The head of sglang/switches.yaml describes these fields."""

    name: str
    condition: str
    unused: Sequence[Any] = ()
    only: Sequence[Any] | None = None
    if_given: bool = False
    follows: str = ""
    known_by: str | None = None


class Switches:
    """`read` returns a switch's value in effect, and `is_given` says whether the operator chose that value."""

    def __init__(self, rules_text: str, read: Callable[[str], Any], is_given: Callable[[str], bool]) -> None:
        listed = yaml.safe_load(rules_text)
        self._read, self._is_given = read, is_given
        self._rules = [Rule(name, key, **rule) for key, each in listed["matter"].items() for name, rule in each.items()]
        self._rules += [Rule(name, "deterministic") for name in listed["rounding"].split()]
        self.classified = {name for rule in self._rules for name in accumulate(rule.name.split("."), "{}.{}".format)}
        self.classified.update(listed["covered"].split(), listed["neutral"].split())

    def read_files(self) -> dict[str, str]:
        """Identifies each file that a switch names. Call it soon after the engine has read them."""
        paths = {rule.name: (rule, self._value(rule.name)) for rule in self._rules if rule.known_by}
        return {name: _identify(rule, str(path)) for name, (rule, path) in paths.items() if path}

    def traits(self, defaults: Mapping[str, Any], files: Mapping[str, str], facts: Mapping[str, Any]) -> dict[str, str]:
        """A switch at its default adds nothing. `facts` gives the value of each rule's `condition` and `follows`."""
        found = {}
        for rule in (rule for rule in self._rules if facts[rule.condition]):
            value = self._value(rule.name)
            unused = (None, _called(defaults.get(rule.name)), facts.get(rule.follows), *rule.unused)
            matters = value not in unused and (rule.only is None or value in rule.only)
            if matters and (not rule.if_given or self._is_given(rule.name)):
                found[rule.name] = files.get(rule.name) or as_trait(value)
        return found

    def unlisted(self, names: Iterable[str]) -> list[str]:
        """`flag.*` lists every key of a flag."""
        return [name for name in sorted(names) if self.classified.isdisjoint((name, f"{name.partition('.')[0]}.*"))]

    def unclassified(self, defaults: Mapping[str, Any]) -> list[str]:
        """The switches in use that are newer than the rules."""
        return [name for name in self.unlisted(defaults) if self._value(name) not in (None, _called(defaults[name]))]

    def warn_of_newer(self, defaults: Mapping[str, Any], engine: str) -> None:
        if newer := self.unclassified(defaults):
            log.warning(
                "kvstore does not know whether these switches of %s change the KV: %s. If one does, give the engines"
                " that differ in it their own extra_backend_tag.",
                engine,
                ", ".join(newer),
            )

    def _value(self, name: str) -> Any:
        """A rule named `flag.key` is about one key of a flag that holds JSON."""
        name, *keys = name.split(".")
        value = self._read(name)
        for key in keys:
            value = (json.loads(value) if isinstance(value, str) else value).get(key) if value else None
        return value


def _called(default: Any) -> Any:
    return default() if callable(default) else default


def _identify(rule: Rule, path: str) -> str:
    """A value that is not a path on this host, such as inline JSON or the name of a repository, is used as it is."""
    if rule.known_by == "presence":
        return "set"
    read = content_digest if rule.known_by == "content" else fingerprint
    return (os.path.exists(path) and read(Path(path))) or as_trait(path)
