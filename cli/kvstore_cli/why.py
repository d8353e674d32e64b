"""`kvstore why`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.namespaces import known_namespaces
from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings
from kvstore_cli.common.text import ENGINES, counted, differences, duration, namespace_name, plain
from kvstore_cli.engines import engine_at, page_keys
from kvstore_proto.errors import RefusedError, SettingsError
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.pages.names import VERSION_TRAIT

Answer = dict[str, Any]


def why(
    keys: Annotated[list[str] | None, typer.Argument(help="Page keys, from the first page on.")] = None,
    tokens: Annotated[str | None, typer.Option(help="Token ids, separated by commas. @FILE reads a file.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text, which --url tokenizes. @FILE reads a file.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="The prompt is a user's message, or JSON messages.")] = False,
    url: Annotated[str, typer.Option(help="The SGLang or vLLM server that tokenizes.")] = "http://127.0.0.1:30000",
    namespace: Annotated[str | None, typer.Option(help="A label or id. Default: try them all.")] = None,
    cache_salt: Annotated[str | None, typer.Option(help="As in the request.")] = None,
    extra_key: Annotated[str | None, typer.Option(help="As in the request, or an adapter's digest.")] = None,
    meta_service_url: MetaUrl = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Show how far a prefix is stored, where, and why it stops there. Asking changes nothing."""
    if [bool(keys), tokens is not None, prompt is not None].count(True) != 1:
        raise SettingsError("give one of: page keys, --tokens, or --prompt with --url")
    settings = cluster_settings(meta_service_url, config, token_file)
    ids = _parse_tokens(_text(tokens)) if tokens is not None else []
    server = None
    if prompt is not None:
        server = engine_at(url)
        ids = server.tokenize(_tokenize_request(_text(prompt), chat))

    candidates = [known.namespace for known in known_namespaces(settings, namespace)]
    if not keys:
        candidates = [each for each in candidates if each.page_tokens and (not server or server.trait in each.traits)]
        if not candidates:
            kind = f"{ENGINES[server.trait]} server" if server else "engine"
            where = "that namespace" if namespace else "this cluster"
            raise RefusedError(f"no {kind} has read or written a page in {where} yet, so nothing of it is stored")
    if not candidates:
        raise RefusedError("no client has used this cluster, so nothing is stored")
    answers = [
        admin.inspect(settings, "why", namespace=candidate.encoded.decode(), digests=digest_keys(its_keys).hex())
        for candidate in candidates
        if (its_keys := keys or page_keys(ids, candidate, extra_key, cache_salt))
    ]
    if not answers:
        page = counted(min(candidate.page_tokens for candidate in candidates), "token")
        raise RefusedError(
            f"a prompt of {counted(len(ids), 'token')} fills no page of {page}, and only full pages are stored"
        )
    answers.sort(key=lambda answer: (-answer["stored_pages"], not _was_ever_there(answer)))
    if as_json:
        print(json.dumps({"namespaces": answers}))
        return
    shown = [answer for answer in answers if _was_ever_there(answer)] or answers[:1]
    print("\n\n".join("\n".join(_describe(answer)) for answer in shown))
    if others := len(answers) - len(shown):
        print(f"\nNone of it is known to {counted(others, 'other namespace')}. --namespace asks about one.")


def _text(argument: str) -> str:
    if not argument.startswith("@"):
        return argument
    try:
        data = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SettingsError(f"cannot read {argument[1:]}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{argument[1:]} is not text in UTF-8 or UTF-16") from None


def _parse_tokens(text: str) -> list[int]:
    words = text.strip().strip("[]").replace(",", " ").split()
    for word in words:
        if not (word.isascii() and word.isdigit() and len(word) <= 10 and int(word) < 2**32):
            raise SettingsError(f"{word[:40]!r} is not a token id: give whole numbers, separated by commas or spaces")
    return list(map(int, words))


def _tokenize_request(prompt: str, is_chat: bool) -> dict[str, Any]:
    if not is_chat:
        return {"prompt": prompt}
    try:
        messages = json.loads(prompt)
    except (ValueError, RecursionError):
        messages = None
    return {"messages": messages if isinstance(messages, list) else [{"role": "user", "content": prompt}]}


def _was_ever_there(answer: Answer) -> bool:
    return bool(answer["stored_pages"]) or answer["stop"]["reason"] != "never_written"


def _describe(answer: Answer) -> list[str]:
    stored, stop = answer["stored_pages"], answer["stop"]
    in_tokens = f" ({counted(stored * answer['page_tokens'], 'token')})" if answer["page_tokens"] else ""
    name = namespace_name(answer["label"], answer["id"], answer.get(VERSION_TRAIT))
    lines = [f"{name}: {stored:,} of {counted(answer['pages'], 'page')} stored{in_tokens}"]
    lines += [f"  {counted(pages, 'page')} on {plain(node)}" for node, pages in answer["nodes"].items()]
    if disk_pages := answer.get("disk_pages"):  # An older service does not say.
        lines.append(f"  {stored - disk_pages:,} would be read from memory, and {disk_pages:,} from disk.")
    if stop is None:
        return [*lines, "  All of it would hit."]
    lines.append(f"  It stops at page {stop['page'] + 1:,}, which {_cause(stop)}.")
    return lines + [
        f"  That page is stored under {plain(other['label'])} ({other['id']}): {differences(other['differs'])}."
        for other in stop["other_namespaces"]
    ]


def _cause(stop: Answer) -> str:
    when = "" if stop["ago_s"] is None else f" {duration(stop['ago_s'])} ago"
    node = f"node {plain(stop['node'])}" if "node" in stop else "a node"
    lacking = ", ".join(
        f"{plain(part['pool'])} of rank {part['shard']} of {part['shards']}" for part in stop.get("missing_parts", ())
    )
    causes = {
        "never_written": f"was never written in the {duration(stop['remembers_s'])} that the service remembers",
        "evicted": f"was evicted{when}",
        "node_lost": f"was lost with {node}{'' if 'node' in stop else ' or a drive'}{when}",
        "cleared": f"was cleared{when}" + (f" by {plain(stop['who'])}" if "who" in stop else ""),
        "incomplete": f"lacks a part ({lacking})" if lacking else f"was dropped{when} for lack of one rank's part",
        "unreachable": f"is on {node}, last heard from{when}",
        "expired": f"expired{when}, after going unused for page_ttl_s",
        "corrupt": f"was found damaged{when}, and dropped",
        "forgotten": "is not stored, for a reason that has been forgotten",
    }
    return causes.get(stop["reason"], plain(stop["reason"]))
