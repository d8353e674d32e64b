"""Makes `--hicache-storage-backend kvstore` work, at launch and at run time, with no edit to SGLang.

SGLang knows a fixed list of names and gives its zero-copy calls only to some. So the name is admitted on the command
line, and then attached as `dynamic`, which can ask for those calls.
"""

import argparse
import inspect
import json
import logging
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from kvstore_client.sglang import hooks, scheduler

NAME = "kvstore"
AS_DYNAMIC = {"backend_name": NAME, "module_path": "kvstore_client.sglang", "class_name": "KVStoreBackend"}
PREFIX_KEYS = "hicache_storage_pass_prefix_keys"
DYNAMIC_FLAGS = (
    "--hicache-storage-backend dynamic --hicache-storage-backend-extra-config"
    f" '{json.dumps(AS_DYNAMIC | {PREFIX_KEYS: True})}'"
)

ADD_FLAGS = "sglang.srt.server_args.ServerArgs.add_cli_args"
ATTACH = "sglang.srt.managers.cache_controller.HiCacheController.attach_storage_backend"
CONFIGURE = "sglang.srt.mem_cache.unified_cache.storage_attachment.StorageAttachment.apply_runtime_config"

log = logging.getLogger(__name__)


def register() -> None:
    """SGLang calls this in each of its processes."""
    _hook(ADD_FLAGS, _admit_name, "parser")
    # A hook imports its target. A scheduler has these loaded already; any other process would pay 2 s for nothing.
    if scheduler.MODULE in sys.modules:
        _hook(ATTACH, _attach_as_dynamic, "storage_backend", "storage_backend_extra_config")
        _hook(CONFIGURE, _pass_prefix_keys, "storage_backend", PREFIX_KEYS)
        hooks.install()  # Weight updates are followed from the start, since kvstore may be attached after one.


def _hook(target: str, hook: Callable[..., Any], *parameters: str) -> None:
    """Wraps `target`, if it is still there and still takes these parameters."""
    try:
        from sglang.srt.plugins.hook_registry import HookRegistry, HookType

        fits = inspect.signature(pkgutil.resolve_name(target)).parameters.keys() >= set(parameters)
    except (ImportError, AttributeError):
        fits = False
    if fits:
        HookRegistry.register(target, hook, HookType.AROUND)
    else:
        _warn_of_change(target)


def _warn_of_change(what: str) -> None:
    log.warning(
        "kvstore cannot be selected by name in this SGLang, where %s has changed. To use it, add your settings to: %s",
        what,
        DYNAMIC_FLAGS,
    )


def _admit_name(add_flags: Callable[..., Any], parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    result = add_flags(parser, *args, **kwargs)
    option = next((action for action in parser._actions if action.dest == "hicache_storage_backend"), None)
    if option is None:
        _warn_of_change("--hicache-storage-backend")
    elif option.choices is not None:
        option.choices = [*option.choices, NAME]
    return result


def _attach_as_dynamic(attach: Callable[..., Any], controller: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(attach).bind(controller, *args, **kwargs)
    if call.arguments.get("storage_backend") != NAME:
        return attach(controller, *args, **kwargs)
    extra_config = call.arguments.get("storage_backend_extra_config") or {}
    call.arguments.update(storage_backend="dynamic", storage_backend_extra_config=extra_config | AS_DYNAMIC)
    result = attach(*call.args, **call.kwargs)
    # A repeated PUT is refused unless it names the attached backend.
    controller.storage_backend_type = NAME
    return result


def _pass_prefix_keys(configure: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Turns on SGLang's prefix keys, from which eviction learns which page follows which."""
    call = inspect.signature(configure).bind(*args, **kwargs)
    if call.arguments.get("storage_backend") == NAME:
        call.arguments[PREFIX_KEYS] = True
    return configure(*call.args, **call.kwargs)
