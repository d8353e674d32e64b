"""What changed in the period: nodes that came and went, clears, restarts and new namespaces."""

from itertools import groupby

from kvstore_cli.common.text import differences, duration, in_tiers, plain, some_of
from kvstore_cli.stats.sections import Line, Section, Stats
from kvstore_proto.settings.sizes import format_size

_TOGETHER_S = 10.0


def changes(stats: Stats) -> Section:
    section: Section = [f"Changes in the last {duration(stats['period']['asked_s'])}"]
    section += [
        Line(f"  {duration(event['ago_s']):>7} ago  ", _event(event))
        for event in _joins_as_one(_restarts_as_one(stats["events"]))
    ]
    if not stats["events"]:
        section.append("  No node, namespace or engine changed, and nothing was cleared.")
    if dropped := stats["period"]["dropped_events"]:
        section.append(f"  There were more than could be kept of: {some_of(dropped, len(dropped))}.")
    return section


def _restarts_as_one(events: list[Stats]) -> list[Stats]:
    """A node that restarts with its pages is first lost, and then joins."""
    kept: list[Stats] = []
    for event in events:
        if event["kind"] == "node_restarted":
            its_own = [earlier for earlier in kept if earlier.get("node") == event["node"]]
            for kind in ("node_joined", "node_lost"):
                if its_own and its_own[-1]["kind"] == kind:
                    kept.remove(earlier := its_own.pop())
                    event = event | {"away_s": earlier["ago_s"] - event["ago_s"]} if kind == "node_lost" else event
        kept.append(event)
    return kept


def _joins_as_one(events: list[Stats]) -> list[Stats]:
    """Every node joins anew when a service starts."""
    merged: list[Stats] = []
    for kind, run in groupby(events, key=lambda event: event["kind"]):
        if kind != "node_joined":
            merged += run
            continue
        batch: Stats = {}
        for event in run:
            if not batch or batch["ago_s"] - event["ago_s"] > _TOGETHER_S:
                merged.append(batch := event | {"nodes": []})
            batch["nodes"].append(event["node"])
    return merged


def _event(event: Stats) -> str:
    node, label = plain(event.get("node")), plain(event.get("label"))
    match event["kind"]:
        case "service_started":
            return "the metadata service started or took over"
        case "node_joined":
            return f"node{'s' * (len(event['nodes']) > 1)} {some_of(event['nodes'])} joined"
        case "node_restarted":
            away = f" after {duration(event['away_s'])} away" if "away_s" in event else ""
            return f"node {node} restarted{away}, with the pages that its keeper or its disk held"
        case "node_silent":
            return f"node {node} stopped answering"
        case "node_returned":
            return f"node {node} answered again"
        case "node_lost":
            return f"node {node} was lost, with {format_size(event['used_bytes'])} of pages"
        case "drain_started":
            return f"node {node} began to drain, with {format_size(event['used_bytes'])} of pages"
        case "drain_undone":
            return f"node {node} stopped draining, and takes writes again"
        case "node_drained":
            return f"node {node} was drained"
        case "node_left":
            return f"node {node} left, drained"
        case "pull_failed":
            return f"node {node} could not copy pages from node {plain(event['source'])}: {plain(event['why'])}"
        case "cleared":
            what = "every namespace" if event["label"] is None else label
            return f"{plain(event['who'])} cleared {what} ({in_tiers(event['pages'], event.get('disk_pages', 0))})"
        case "namespace_new":
            beside = f"; beside the nearest other, {differences(event['differs'])}" if event["differs"] else ""
            return f"namespace {label} appeared{beside}"
        case "link_failed":
            return f"engine {plain(event['engine'])} could not reach node {node}"
        case "link_restored":
            return f"engine {plain(event['engine'])} no longer reported trouble reaching node {node}"
        case "engine_returned":
            return f"engine {plain(event['engine'])} came back, as after a restart"
    return plain(event["kind"])
