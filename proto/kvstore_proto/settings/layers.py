"""Merges a file, the environment and overrides, and remembers where each value came from for error messages."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from pydantic import ValidationError

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import foreign, memcache
from kvstore_proto.settings.models import BackendSettings, KeeperSettings, MetaSettings, NodeSettings, Settings
from kvstore_proto.settings.reader import read_file
from kvstore_proto.settings.values import did_you_mean, plain, split_paths

log = logging.getLogger("kvstore")

Model = TypeVar("Model", bound=Settings)

VARIABLE_PREFIX = "KVSTORE_"
_ROLES: dict[str, type[Settings]] = {
    "kvstore-meta": MetaSettings,
    "kvstore-node": NodeSettings,
    "the engines": BackendSettings,
}
_ALL_KEYS = sorted({key for model in _ROLES.values() for key in model.model_fields})
_SECRETS = ("token", "query_token", "etcd_password")
_OTHER_WAY_TO_GIVE = {key: f"{key}_file" for key in _SECRETS} | {f"{key}_file": key for key in _SECRETS}
# Kubernetes sets these for any service whose name starts with kvstore.
_SERVICE_LINK = re.compile(r"_SERVICE_HOST$|_PORT($|_)")


class _Given(NamedTuple):
    value: object
    source: str  # The start of a message about it: a file's or a variable's name and a colon, or nothing.


def load(
    model: type[Model],
    file: Path | None = None,
    overrides: Mapping[str, object] | None = None,
    note_other_roles: bool = True,
) -> Model:
    """Reads `file`, then `KVSTORE_*` variables, then the `overrides` that are not None. The later wins."""
    files = [] if file is None else [Path(file)]
    if issubclass(model, BackendSettings) and os.environ.get(foreign.MEMCACHE_CONFIG_VARIABLE):
        files.insert(0, Path(os.environ[foreign.MEMCACHE_CONFIG_VARIABLE]))
    layers = [_from_file(model, Path(os.path.expanduser(path)), note_other_roles) for path in files]
    layers.append(_from_environment(model))
    layers.append(_known_keys(model, {key: value for key, value in (overrides or {}).items() if value is not None}, ""))

    given: dict[str, _Given] = {}
    for layer in layers:
        for key in layer.keys() & _OTHER_WAY_TO_GIVE.keys():
            if not _is_unset(model, key, layer[key].value):
                given.pop(_OTHER_WAY_TO_GIVE[key], None)
        given.update(layer)
    try:
        return model.model_validate({key: None if _is_unset(model, key, v) else v for key, (v, _) in given.items()})
    except ValidationError as error:
        raise SettingsError(_explain(error, given)) from None


def _from_file(model: type[Settings], path: Path, with_notes: bool) -> dict[str, _Given]:
    layer = _known_keys(model, read_file(path), f"{path}: ", with_notes)
    for key, (value, source) in layer.items():
        if key.endswith(("_dir", "_file")) and not _is_unset(model, key, value):
            paths = [_beside(path, item) for item in split_paths(value)] if key == "disk_dir" else _beside(path, value)
            layer[key] = _Given(paths, source)
    return layer


def _beside(file: Path, value: object) -> object:
    """What is not a path is left for its setting to refuse."""
    return file.parent / os.path.expanduser(value.strip()) if isinstance(value, str) and value.strip() else value


def _from_environment(model: type[Settings]) -> dict[str, _Given]:
    """Other roles' variables are ignored without a warning, since one environment often serves them all."""
    layer = {}
    for name, value in os.environ.items():
        if not name.startswith(VARIABLE_PREFIX) or not value.strip():
            continue
        key = name.removeprefix(VARIABLE_PREFIX).lower()
        if key in model.model_fields:
            layer[key] = _Given(value, f"{name}: ")
        elif key not in _ALL_KEYS and not _SERVICE_LINK.search(name):
            hint = did_you_mean(key.upper(), map(str.upper, _ALL_KEYS), cutoff=0.85)
            if hint:
                log.warning("%r is ignored, as it names no setting; %s", name, hint)
    return layer


def _known_keys(
    model: type[Settings], written: Mapping[str, object], source: str, with_notes: bool = True
) -> dict[str, _Given]:
    """Returns the keys that `model` takes, in their usual spelling. It warns of the others, or refuses them."""
    layer: dict[str, _Given] = {}
    settings, notes = memcache.translate(written, _ALL_KEYS, source, is_meta=issubclass(model, MetaSettings))
    for spelling, value in settings:
        key = re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", plain(spelling))).lower()
        if key in model.model_fields:
            if repr(layer.setdefault(key, _Given(value, source)).value) != repr(value):
                raise SettingsError(f"{source}{key} is set twice, to different values: keep one")
        elif key in foreign.MEMCACHE_KEYS:
            notes.append(f"{key} is a MemCache setting with no meaning here: {foreign.MEMCACHE_KEYS[key]}")
        elif model is KeeperSettings and key in NodeSettings.model_fields:
            continue  # A keeper and its node share one file.
        elif key in _ALL_KEYS:
            roles = " and ".join(role for role, other in _ROLES.items() if key in other.model_fields)
            notes.append(f"{key} has no meaning here: it is a setting of {roles}")
        elif not foreign.belongs_to_sglang(key) and not key.startswith(("_comment", "//", "$")):
            raise SettingsError(f"{source}{spelling!r} is not a setting; {_suggestion(key, value, model)}")
    for note in notes if with_notes else ():
        log.warning("%s%s", source, note)
    return layer


def _suggestion(key: str, value: object, model: type[Settings]) -> str:
    if key in foreign.MOONCAKE_KEYS:
        return f"it is Mooncake's: {foreign.MOONCAKE_KEYS[key]}"
    if isinstance(value, Mapping) and value.keys() & model.model_fields.keys():
        return "move the settings under it to the top level"
    return (
        did_you_mean(key, [*_ALL_KEYS, *foreign.MEMCACHE_KEYS], cutoff=0.85)
        or did_you_mean(key, model.model_fields, cutoff=0.5)
        or f"the settings are {', '.join(sorted(model.model_fields))}"
    )


def _is_unset(model: type[Settings], key: str, value: object) -> bool:
    """A flag or a variable cannot hold null, so some words stand for it."""
    if type(None) not in get_args(model.model_fields[key].annotation):
        return False
    words = ("", "null", "none", "off") if key.endswith(("_url", "_file")) else ("",)
    return value is None or (isinstance(value, str) and value.strip().lower() in words)


def _explain(error: ValidationError, given: Mapping[str, _Given]) -> str:
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:  # Several settings disagree.
        return next((given[word].source for word in cause.split() if word in given), "") + cause
    key = str(problem["loc"][0])
    value, source = given[key]
    if value is None:
        cause = "has no value: give one, or leave the setting out"
    elif problem["type"] != "value_error":
        cause = ("" if key in _SECRETS else f"{value!r} ") + cause.removeprefix("Input ")
    return f"{source}{key}: {cause}"
