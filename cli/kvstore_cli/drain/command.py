"""`kvstore drain`."""

import contextlib
import json
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings
from kvstore_cli.common.text import counted, plain
from kvstore_cli.drain.courier import run_errands
from kvstore_cli.drain.progress import Progress
from kvstore_cli.drain.service import Service
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import SettingsError, UnavailableError
from kvstore_proto.settings import Address, Settings
from kvstore_proto.settings.sizes import format_size

_ASK_EVERY_S = 0.05
_SHOW_EVERY_S, _LOG_EVERY_S = 1.0, 10.0
_MOST_NAMED = 16
_INTERRUPTED = (
    "Interrupted. The drain goes on, but pages reach nodes of release 70896e6 only while this command runs.\n"
    "Run it again to wait for the end, or pass --undo."
)
_DISKS_STAY = "Pages that are only on a drained node's disk have not moved. They miss while that node is stopped."


def drain(
    names: Annotated[
        list[str], typer.Argument(metavar="NODE...", help="A node_name, as stats shows it, or an address.")
    ],
    undo: Annotated[bool, typer.Option("--undo", help="Have the nodes take writes again.")] = False,
    meta_service_url: MetaUrl = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Move nodes' pages to the others, and return when they can be stopped. Ctrl-C does not undo it."""
    settings = cluster_settings(meta_service_url, config, token_file)
    known = admin.nodes(settings)
    nodes = {node.incarnation: node for node in (_named(known, name) for name in names)}
    with contextlib.closing(Service(settings)) as service:
        service.ask(pb.Drain(action=pb.Drain.UNDO if undo else pb.Drain.START, nodes=nodes))
        if undo:
            _say_undone(list(nodes.values()), as_json)
            return
        drains = [Progress(node) for node in nodes.values()]
        try:
            _wait(settings, service, drains, known)
        except KeyboardInterrupt:
            print(_INTERRUPTED, file=sys.stderr)
            raise typer.Exit(130) from None
    for each in drains:
        each.check_not_restarted()
    _say_drained(drains, as_json)
    if any(segment.is_staging for node in nodes.values() for segment in node.segments):
        print(_DISKS_STAY, file=sys.stderr)


def _named(known: Sequence[pb.NodeInfo], name: str) -> pb.NodeInfo:
    def address(node: pb.NodeInfo) -> str:
        return str(Address(node.host, node.port))

    fitting = [node for node in known if node.name == name] or [node for node in known if address(node) == name]
    if len(fitting) > 1:
        raise SettingsError(f"{name!r} names the nodes at {', '.join(map(address, fitting))}: name one by its address")
    if not fitting:
        names = sorted({node.name for node in known})
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise SettingsError(f"no node is named {name!r}. There are: {', '.join(names[:_MOST_NAMED]) or 'none'}{more}")
    return fitting[0]


def _wait(settings: Settings, service: Service, drains: Sequence[Progress], known: Sequence[pb.NodeInfo]) -> None:
    """Runs the service's errands meanwhile. Progress goes to standard error, in whole lines."""
    incarnations, outcomes = [each.node.incarnation for each in drains], list[pb.Outcome]()
    from_before = {node.incarnation for node in known}
    every_s, show_at, troubles = _SHOW_EVERY_S if sys.stderr.isatty() else _LOG_EVERY_S, 0.0, {""}
    while True:
        try:
            answer = service.ask(pb.Drain(nodes=incarnations, is_courier=True, outcomes=outcomes))
            why_absent = "it is not connected to the metadata service"
            connected = service.nodes() if len(answer.nodes) < len(drains) else []
        except UnavailableError as error:
            answer, why_absent, connected = pb.Draining(), str(error), []
        told, now = {progress.node: progress for progress in answer.nodes}, time.monotonic()
        for each in drains:
            if each.node.incarnation in told:
                each.update(told[each.node.incarnation], now)
            else:
                each.note_absence(why_absent, (node for node in connected if node.incarnation not in from_before), now)
        if not (waiting := [each for each in drains if not each.is_drained]):
            return
        if now >= show_at or any(each.trouble not in troubles for each in waiting):
            print(*(each.line() for each in waiting), sep="\n", file=sys.stderr, flush=True)
            show_at, troubles = now + every_s, {"", *(each.trouble for each in waiting)}
        if not (outcomes := run_errands(settings, answer.errands)):
            time.sleep(_ASK_EVERY_S)


def _say_drained(drains: Sequence[Progress], as_json: bool) -> None:
    evicted_pages = max(each.evicted_pages for each in drains)  # Each has counted those of the whole cluster.
    if as_json:
        print(json.dumps({"nodes": [each.as_json() for each in drains], "evicted_pages": evicted_pages}))
        return
    for each in drains:
        state = "is drained, and can be stopped" if each.is_connected else "was drained, and has left"
        print(f"{plain(each.node.name)} {state}: {format_size(each.moved_bytes)} moved.")
    if evicted_pages:
        print(f"The cluster evicted {counted(evicted_pages, 'page')} meanwhile, the least valuable first.")
    else:
        print("No page was evicted.")


def _say_undone(nodes: Sequence[pb.NodeInfo], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"nodes": [{"name": node.name, "drain": None} for node in nodes]}))
    else:
        print(
            *(f"{plain(node.name)} takes writes. Pages that were moved stay where they are." for node in nodes),
            sep="\n",
        )
