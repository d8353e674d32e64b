"""Reads the prefix, picks the namespaces to ask about, and asks."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.engine_api import Attachment, EngineApi
from kvstore_cli.common.namespaces import Known, known_namespaces
from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings
from kvstore_cli.common.text import counted, plain, terminal_width
from kvstore_cli.engines import engine_at, page_keys
from kvstore_cli.why.remedies import Answer, Question, passed_up, remedies, with_node_trouble
from kvstore_cli.why.server import Running, Server, identify, serves
from kvstore_cli.why.view import report, was_ever_there
from kvstore_proto.errors import RefusedError, SettingsError, UnavailableError
from kvstore_proto.pages.digests import digest_keys


def why(
    context: typer.Context,
    keys: Annotated[list[str] | None, typer.Argument(help="Page keys, from the first page on.")] = None,
    tokens: Annotated[str | None, typer.Option(help="Token ids, separated by commas. @FILE reads a file.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text, which --url tokenizes. @FILE reads a file.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="The prompt is a user's message, or JSON messages.")] = False,
    url: Annotated[
        str, typer.Option(help="The SGLang or vLLM server to answer about. Only --prompt uses the default.")
    ] = "http://127.0.0.1:30000",
    namespace: Annotated[str | None, typer.Option(help="A label or id. Default: the server's, or else all.")] = None,
    cache_salt: Annotated[str | None, typer.Option(help="As in the request.")] = None,
    extra_key: Annotated[str | None, typer.Option(help="As in the request, or an adapter's digest.")] = None,
    meta_service_url: MetaUrl = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Show how far a prefix is stored, why it stops there, and what to do. Asking changes nothing."""
    if [bool(keys), tokens is not None, prompt is not None].count(True) != 1:
        raise SettingsError("give one of: page keys, --tokens, or --prompt with --url")
    settings = cluster_settings(meta_service_url, config, token_file)
    ids = _parse_tokens(_text(tokens)) if tokens is not None else None
    is_url_given = (source := context.get_parameter_source("url")) and source.name != "DEFAULT"
    api = engine_at(url) if prompt is not None else _engine_if_up(url) if is_url_given else None
    if api and prompt is not None:
        ids = api.tokenize(_tokenize_request(_text(prompt), chat))
    question = Question(ids, prompt is not None and not chat, cache_salt, extra_key)

    stats, known = admin.inspect(settings, "stats"), known_namespaces(settings)
    running = Running.of(stats)
    server = identify(api, running, known, settings) if api else None
    named = None if namespace is None else known_namespaces(settings, namespace)
    candidates = [each for each in _candidates(server, known, named) if keys or each.namespace.page_tokens]
    if not candidates and not (server and server.state != "unsure"):
        if keys:
            raise RefusedError("no client has used this cluster, so nothing is stored")
        who = f"server like that at {api.url}" if api else "engine"
        where = "that namespace" if namespace else "this cluster"
        raise RefusedError(f"no {who} has read or written a page in {where} yet, so nothing of it is stored")

    answers = []
    for each in candidates:
        if its_keys := keys or page_keys(ids or [], each.namespace, extra_key, cache_salt):
            encoded, digests = each.namespace.encoded.decode(), digest_keys(its_keys).hex()
            answer = admin.inspect(settings, "why", namespace=encoded, digests=digests)
            answer |= _advice(answer, each, question, server) | {"in_use": running.uses(each)}
            answers.append(with_node_trouble(answer, stats, server.engine_name if server else None))
    if candidates and not answers:
        page = counted(min(each.namespace.page_tokens for each in candidates), "token")
        raise RefusedError(
            f"a prompt of {counted(len(ids or []), 'token')} fills no page of {page}, and only full pages are stored"
        )
    answers.sort(key=lambda answer: _rank(answer, server))
    if as_json:
        print(json.dumps({"server": server.as_json() if server else None, "namespaces": answers}))
    else:
        print(report(server, answers, namespace is not None, terminal_width()))
    if not answers:
        raise typer.Exit(1)


def _engine_if_up(url: str) -> EngineApi | None:
    """Keys and token ids need no server, and one that is down leaves its pages behind."""
    try:
        return engine_at(url)
    except UnavailableError as error:
        print(f"{plain(error)} The answer is about no server in particular.", file=sys.stderr)
        return None


def _candidates(server: Server | None, known: list[Known], named: list[Known] | None) -> Sequence[Known]:
    if server is None:
        return named or known
    if server.state != "found":
        return named or [each for each in known if serves(server.api, server.attachment, each.namespace)]
    its_own = [each for each in known if each.id == server.namespace_id]
    # A label may name old namespaces of the model beside the server's own, which is then the one that is meant.
    return its_own if named is None or any(each.id == server.namespace_id for each in named) else its_own + named


def _advice(answer: Answer, known: Known, question: Question, server: Server | None) -> Answer:
    # The server's settings have no bearing on a namespace that it does not use.
    is_its = server is not None and (server.state == "unsure" or server.namespace_id == known.id)
    facts = answer, known.namespace, question, server.attachment if server and is_its else Attachment()
    if passed := passed_up(*facts):
        return {"passed_up": passed.finding, "remedies": [*remedies(*facts), passed.remedy]}
    return {"passed_up": None, "remedies": remedies(*facts)}


def _rank(answer: Answer, server: Server | None) -> tuple[int, ...]:
    is_likely = server is not None and answer["id"] in (server.namespace_id, *server.likely_ids)
    is_elsewhere = bool(answer["stop"] and answer["stop"]["other_namespaces"])
    return not is_likely, not answer["in_use"], -answer["stored_pages"], not was_ever_there(answer), not is_elsewhere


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
