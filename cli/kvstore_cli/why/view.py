"""The answer in sentences."""

from collections.abc import Sequence

from kvstore_cli.common.text import counted, differences, duration, namespace_name, plain, some_of, wrapped
from kvstore_cli.why.remedies import Answer, lacks_only_the_window
from kvstore_cli.why.server import Server
from kvstore_proto.pages.names import VERSION_TRAIT


def report(server: Server | None, answers: Sequence[Answer], was_named: bool, width: int | None) -> str:
    blocks = []
    if server:
        blocks.append([plain(server.finding), *_what_to_do([server.remedy] if server.remedy else [])])
        if server.state not in ("found", "unsure") and not was_named:
            answers = []  # None of them is the server's, so its state is the whole answer.
    is_found = server is not None and server.state == "found"
    shown = [answer for answer in answers if answer is answers[0] or is_found or was_ever_there(answer)]
    for answer in shown:
        blocks.append(_describe(answer))
        if server and server.state != "unsure" and answer["id"] != server.namespace_id:
            blocks[-1].insert(0, "--namespace names one that this server does not use, so none of it can hit there:")
    if others := len(answers) - len(shown):
        blocks.append([f"None of it is known to {counted(others, 'other namespace')}. --namespace asks about one."])
    return "\n\n".join("\n".join(piece for line in block for piece in _wrapped(line, width)) for block in blocks)


def _wrapped(line: str, width: int | None) -> list[str]:
    text = line.lstrip(" ").removeprefix("- ")
    return wrapped(line.removesuffix(text), text, width)


def was_ever_there(answer: Answer) -> bool:
    return bool(answer["stored_pages"]) or answer["stop"]["reason"] != "never_written"


def _describe(answer: Answer) -> list[str]:
    stored, stop = answer["stored_pages"], answer["stop"]
    in_tokens = f" ({counted(stored * answer['page_tokens'], 'token')})" if answer["page_tokens"] else ""
    name = namespace_name(answer["label"], answer["id"], answer.get(VERSION_TRAIT))
    lines = [f"{name}: {stored:,} of {counted(answer['pages'], 'page')} stored{in_tokens}"]
    lines += [f"  {counted(pages, 'page')} on {plain(node)}" for node, pages in answer["nodes"].items()]
    if disk_pages := answer.get("disk_pages"):  # An older service does not say.
        lines.append(f"  {stored - disk_pages:,} would be read from memory, and {disk_pages:,} from disk.")
    if stop:
        lines += _stop(stop)
    if unreachable := answer["unreachable_nodes"]:
        lines.append(
            f"  An engine cannot reach {some_of(unreachable)}, and misses from the first page that is only there."
        )
    if answer["passed_up"]:
        lines.append(f"  The engine would not fetch what is stored: {answer['passed_up']}.")
    elif not stop and not unreachable:
        lines.append("  All of it would hit.")
    if answer["in_use"] is False:
        lines.append("  No running engine uses this namespace.")
    return lines + _what_to_do(answer["remedies"])


def _stop(stop: Answer) -> list[str]:
    if end := stop.get("end"):
        pages = end["page"] + 1
        state = "has none" if lacks_only_the_window(end) else _cause(end)
        lines = [
            f"  Full attention's KV is stored for {counted(pages, 'page')}, but a hit also needs the sliding window or"
            f" recurrent state where it ends, and page {pages:,} {state}."
        ]
        after = stop.get("after_end")
        return lines + ([f"  Page {pages + 1:,} {_cause(after)}."] if after else [])
    return [f"  It stops at page {stop['page'] + 1:,}, which {_cause(stop)}."] + [
        f"  That page is stored under {plain(other['label'])} ({other['id']}): {differences(other['differs'])}."
        for other in stop["other_namespaces"]
    ]


def _what_to_do(remedies: Sequence[str]) -> list[str]:
    if len(remedies) == 1:
        return [f"  What to do: {plain(remedies[0])}"]
    return ["  What to do:", *(f"  - {plain(remedy)}" for remedy in remedies)] if remedies else []


def _cause(stop: Answer) -> str:
    when = "" if stop["ago_s"] is None else f" {duration(stop['ago_s'])} ago"
    node = f"node {plain(stop['node'])}" if "node" in stop else "a node"
    missing = stop.get("missing_parts", ())
    # Most pages have no window or state, so one is worth naming only if nothing else is missing.
    missing = [part for part in missing if not part.get("only_at_end")] or missing
    lacking = ", ".join(f"{plain(part['pool'])} of rank {part['shard']} of {part['shards']}" for part in missing)
    causes = {
        "never_written": f"was never written in the {duration(stop['remembers_s'])} that the service remembers",
        "evicted": f"was evicted{when}",
        "over_quota": f"was evicted{when} to keep the namespace within its quota",
        "node_lost": f"was lost with {node}{'' if 'node' in stop else ' or a drive'}{when}",
        "cleared": f"was cleared{when}" + (f" by {plain(stop['who'])}" if "who" in stop else ""),
        "incomplete": f"lacks a part ({lacking})" if lacking else f"was dropped{when} for lack of one rank's part",
        "unreachable": f"is on {node}, last heard from{when}",
        "expired": f"expired{when}, after going unused for page_ttl_s",
        "corrupt": f"was found damaged{when}, and dropped",
        "forgotten": "is new, or went for a reason that has been forgotten, as after a restart of the service",
    }
    return causes.get(stop["reason"], plain(stop["reason"]))
