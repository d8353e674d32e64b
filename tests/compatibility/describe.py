"""Runs under one release's Python, and prints that release's public names as JSON: a list of facts for each topic.

A later release is compatible if it can state every one of these facts. It is free to add others.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import sys
from importlib.machinery import ModuleSpec
from importlib.metadata import distribution
from types import SimpleNamespace
from unittest import mock

PUBLIC_PACKAGES = ["kvstore_client", "kvstore_client.sglang"]
ENGINE_PACKAGES = ["sglang", "torch", "msgspec"]
ENTRY_POINTS = distribution("hicache-kvstore").entry_points


class StubEngine:
    """An import hook that stands in for SGLang's packages, so that the backend's class loads without them."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ENGINE_PACKAGES else None

    def create_module(self, spec):
        return mock.MagicMock(HiCacheStorage=type("HiCacheStorage", (), {}), __name__=spec.name, __path__=[])

    def exec_module(self, module):
        pass


def python_names():
    for package in map(importlib.import_module, PUBLIC_PACKAGES):
        for name in package.__all__:
            public = getattr(package, name)
            yield f"{package.__name__}.{name}"
            for base in public.__mro__:
                if not base.__module__.startswith("kvstore"):
                    yield f"{name} is a {base.__name__}"
            for member, value in inspect.getmembers(public):
                if not re.match(r"_[^_]", member) and inspect.isfunction(value):
                    yield from arguments(f"{name}.{member}", value)
                elif not member.startswith("_"):
                    yield f"{name}.{member}"


def arguments(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    variadic = [each for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name} requires {[each.name for each in parameters if each.default is each.empty and each not in variadic]}"
    for position, each in enumerate(parameters):
        if each in variadic:
            yield f"{name} takes {each.kind.description} arguments"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by keyword"
        if each.default is not each.empty:
            yield f"{name} has the default {each.name}={each.default!r}"


def entry_points():
    return [f"{entry.group}: {entry.name}" for entry in ENTRY_POINTS if callable(entry.load())]


def output_of(program, *words):
    """Runs a command in this process, which is much faster than starting one for each page of help."""
    (entry,) = ENTRY_POINTS.select(group="console_scripts", name=program)
    sys.argv = [program, *words]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output, contextlib.suppress(SystemExit):
        entry.load()()
    output.seek(0)
    return output.read()


def flags():
    subcommands = re.findall(r"^  (\w+)", output_of("kvstore", "--help").partition("Commands:")[2], re.M)
    programs = [[entry.name] for entry in ENTRY_POINTS.select(group="console_scripts")]
    for command in programs + [["kvstore", subcommand] for subcommand in subcommands]:
        # An option's entry starts with its spellings, and two spaces set the description apart.
        for entry in re.split(r"\n  (?=-)", output_of(*command, "--help"))[1:]:
            default = re.search(r"\[default: (.*?)[];]", " ".join(entry.split()))
            for flag in re.findall(r"(?<!\S)--?\w[\w-]*", re.split(r"  |\n", entry)[0]):
                yield f"{' '.join(command)} {flag}"
                if default:
                    yield f"{' '.join(command)} {flag} has the default {default[1].replace(' ', '')}"


def settings():
    from kvstore_client import Client, KVStoreError
    from kvstore_client.sglang import KVStoreBackend

    for daemon in ("kvstore-meta", "kvstore-node"):
        for key, default in json.loads(output_of(daemon, "--check")).items():
            yield f"{daemon} {key} has the default {default!r}"
    # The refusal of a setting that resembles no other lists them all.
    unknown = {"zzz": 1}
    for role, build in {
        "Client": lambda: Client(**unknown),
        "KVStoreBackend": lambda: KVStoreBackend(SimpleNamespace(extra_config=unknown)),
    }.items():
        try:
            build()
        except KVStoreError as refusal:
            yield from (f"{role} {key}" for key in re.search(r"(\w+, )+\w+", str(refusal))[0].split(", "))


def protocol():
    from kvstore_proto.kvstore_pb2 import DESCRIPTOR

    for service in DESCRIPTOR.services_by_name.values():
        yield from (method.full_name for method in service.methods)
    messages, enums = list(DESCRIPTOR.message_types_by_name.values()), list(DESCRIPTOR.enum_types_by_name.values())
    for message in messages:
        messages += message.nested_types
        enums += message.enum_types
        for field in message.fields:
            kind = field.message_type.full_name if field.message_type else field.type
            yield f"{field.full_name} = {field.number}, of type {kind}"
    yield from (f"{enum.full_name}.{value.name} = {value.number}" for enum in enums for value in enum.values)


if __name__ == "__main__":
    sys.meta_path.insert(0, StubEngine())
    topics = [python_names, entry_points, flags, settings, protocol]
    print(json.dumps({topic.__name__: sorted(topic()) for topic in topics}))
