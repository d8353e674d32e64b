"""The command line that the daemons share."""

import argparse
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from kvstore_proto.errors import KVStoreError, NeverFitsError, SettingsError
from kvstore_proto.settings import Settings, load
from kvstore_proto.settings.values import did_you_mean
from kvstore_server.daemon import output, reloading

Model = TypeVar("Model", bound=Settings)

_EXIT_REFUSED, _EXIT_INCURABLE, _EXIT_INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see --help")


def run_daemon(name: str, model: type[Model], serve: Callable[[Model], None]) -> None:
    """Reads the settings and calls `serve`. A KVStoreError ends the process with its message and no traceback.

    SIGHUP reads the settings again and sets the log level. `reloading.subscribe` gives the other changes.
    """
    reloading.hold_signal()
    # Until `serve` sets its own. A container's first process ignores a signal that has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    incurable: tuple[type[KVStoreError], ...] = (SettingsError,)
    try:
        flags = _parse_flags(name, model)
        if flags.supervised:  # Otherwise every refusal keeps its released status, which scripts may test for.
            incurable += (NeverFitsError,)
        if flags.version:
            from importlib.metadata import version  # Slow to import, so only when asked.

            print(name, version("hicache-kvstore"))
            return
        if not flags.check:
            output.never_block(name)
            threading.excepthook = _end_with_thread
        log = _log_to_stderr(name)
        settings = _read_settings(model, flags)
        log.setLevel(settings.log_level.upper())
        if flags.check:
            print(json.dumps(settings.model_dump(mode="json"), indent=2))
        else:
            reloading.start(settings, lambda: _read_settings(model, flags))
            serve(settings)
    except KVStoreError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(_EXIT_INCURABLE if isinstance(error, incurable) else _EXIT_REFUSED)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def _read_settings(model: type[Model], flags: argparse.Namespace) -> Model:
    settings = load(model, flags.config, {key: getattr(flags, key) for key in model.model_fields})
    settings.check()
    return settings


def _end_with_thread(failure: threading.ExceptHookArgs) -> None:
    """A daemon that has lost a thread would look alive and do only part of its job, so it ends, to be restarted."""
    try:
        name = failure.thread.name if failure.thread else "unknown"
        logging.getLogger("kvstore").critical("ending, because the thread %r failed", name, exc_info=failure.exc_value)
        output.drain()
    finally:
        os._exit(_EXIT_REFUSED)


def _log_to_stderr(name: str) -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"%(asctime)s {name} %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("kvstore")
    log.handlers = [handler]
    log.propagate = False
    return log


def _parse_flags(name: str, model: type[Settings]) -> argparse.Namespace:
    parser = _Parser(
        prog=name,
        usage="%(prog)s [--config FILE] [--check] [--SETTING VALUE ...]",
        epilog="Each setting can come from the file, a variable such as KVSTORE_LOG_LEVEL, or a flag. The later wins.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        "--config_path",
        type=Path,
        metavar="FILE",
        help="A settings file: JSON, YAML, TOML or MemCache's .conf.",
    )
    parser.add_argument("--check", action="store_true", help="Validate and print the settings, then exit.")
    parser.add_argument("--version", action="store_true", help="Print the version, then exit.")
    parser.add_argument(
        "--supervised", action="store_true", help="Exit with 2, as for a bad setting, if the memory can never be had."
    )
    known = ["--config", "--check", "--version", "--supervised", "--help"]
    group = parser.add_argument_group("settings")
    defaults = model().model_dump(mode="json")
    for key, field in model.model_fields.items():
        flag = "--" + key.replace("_", "-")
        known.append(flag)
        bare = "true" if field.annotation is bool else None
        description = _with_default(str(field.description), defaults[key]).replace("%", "%%")
        group.add_argument(flag, metavar="VALUE", nargs="?" if bare else None, const=bare, help=description)
        if "_" in key:
            group.add_argument(f"--{key}", dest=key, nargs="?" if bare else None, const=bare, help=argparse.SUPPRESS)
    flags, unknown = parser.parse_known_args()
    # Values are not echoed: one may be the token.
    for word in unknown:
        if word.startswith("--"):
            flag = word.partition("=")[0]
            raise SettingsError(f"{flag!r} is not a flag; {did_you_mean(flag, known) or 'see --help'}")
    if unknown:
        raise SettingsError("an argument follows no flag: give a file as --config FILE, and quote a value with spaces")
    return flags


def _with_default(description: str, default: object) -> str:
    if "Default: " in description or "By default" in description:  # It is worked out at the start, so words say it.
        return description
    if default in (None, {}):
        return f"{description} Default: not set."
    return f"{description} Default: {default if isinstance(default, str) else json.dumps(default)}."
