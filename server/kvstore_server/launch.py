"""The daemons' commands. Each holds SIGHUP back before its imports, which take long enough for one to arrive."""

import importlib
import signal


def keeper() -> None:
    _launch("keeper")


def meta() -> None:
    _launch("meta")


def node() -> None:
    _launch("node")


def _launch(role: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    importlib.import_module(f"kvstore_server.{role}.main").main()
