"""Turns an engine's flags and environment variables into traits, by a file of rules such as sglang/switches.yaml."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kvstore_client.engine.fingerprint import content_digest, fingerprint
from kvstore_client.engine.traits import as_trait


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
        self.classified = {rule.name.partition(".")[0] for rule in self._rules}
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

    def unclassified(self, defaults: Mapping[str, Any]) -> list[str]:
        """The switches in use that are newer than the rules."""
        newer = sorted(defaults.keys() - self.classified)
        return [name for name in newer if self._read(name) not in (None, _called(defaults[name]))]

    def _value(self, name: str) -> Any:
        """A rule named `flag.key` is about one key of a flag that holds JSON."""
        name, _, key = name.partition(".")
        value = self._read(name)
        return (json.loads(value) if isinstance(value, str) else value).get(key) if key and value else value


def _called(default: Any) -> Any:
    return default() if callable(default) else default


def _identify(rule: Rule, path: str) -> str:
    """A value that is not a path on this host, such as inline JSON or the name of a repository, is used as it is."""
    if rule.known_by == "presence":
        return "set"
    read = content_digest if rule.known_by == "content" else fingerprint
    return (os.path.exists(path) and read(Path(path))) or as_trait(path)
