"""`kvstore verify`: does a running SGLang get the right answer from each of its cache tiers?"""

import json
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from kvstore_cli.common.options import Json, confirm
from kvstore_cli.sglang.http import TIERS, SGLangApi
from kvstore_cli.verify.tiers import TierResult, drive, passed
from kvstore_proto.errors import KVStoreError, RefusedError, SettingsError


def verify(
    url: Annotated[str, typer.Option(help="The SGLang server.")] = "http://127.0.0.1:30000",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Flush the server's caches without asking.")] = False,
    tolerance: Annotated[
        float | None, typer.Option(help="How far logprobs may drift. Default: from the drift of an L1 hit.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run one prompt cold and from L1, L2 and L3 of a running SGLang, and compare the answers.

    Exits 1 if an answer differs or L3 is not reached. Keys come from SGLANG_API_KEY and SGLANG_ADMIN_API_KEY.
    """
    if tolerance is not None and not tolerance >= 0:
        raise SettingsError(f"--tolerance is {tolerance}. Give a difference of logprobs, 0 or more, such as 0.05.")
    server = SGLangApi(url, os.environ.get("SGLANG_API_KEY"), os.environ.get("SGLANG_ADMIN_API_KEY"))
    info = server.info()
    if info.get("disaggregation_mode") in ("prefill", "decode"):
        raise RefusedError(
            f"{server.url} is a PD {info['disaggregation_mode']} server, which answers no prompt by itself."
            " Verify a server with the same flags but no --disaggregation-mode."
        )
    # A backend attached at run time shows only here, and only to the holder of an admin key.
    with suppress(KVStoreError, ValueError):
        info |= json.loads(server.call("/hicache/storage-backend", admin=True))
    if not yes:
        tokens = info["max_total_num_tokens"]
        confirm(f"This sends {server.url} about {tokens} tokens of random prompts and empties its L1 and L2 caches.")

    results = drive(server, info, tolerance, lambda step: print(f"{step} ...", file=sys.stderr))
    report = {"passed": passed(results), "runs": [result._asdict() for result in results]}
    print(json.dumps(report) if as_json else _table(results))
    if not passed(results):
        raise typer.Exit(1)


def _table(results: list[TierResult]) -> str:
    row = "{:<6}{:>8}{:>8}{:>9}{:>16}{:>15}  {}".format
    lines = [row("Run", "Device", "Host", "Storage", "First token ms", "Logprob drift", "Output")]
    for result in results:
        drift = "too large" if result.drift is None else f"{result.drift:.1e}"
        output = "-" if result is results[0] else "matches" if result.matches else "DIFFERS"
        lines.append(row(result.tier, *map(result.cached_tokens.get, TIERS), result.first_token_ms, drift, output))
    lines += [f"{result.tier} was not reached. {result.not_reached}" for result in results if result.not_reached]
    if differing := [result.tier for result in results if not result.matches]:
        lines.append(f"FAIL: the answer from {' and '.join(differing)} differs from the cold answer.")
    else:
        lines.append("PASS" if passed(results) else "FAIL: nothing came from L3.")
    return "\n".join(lines)
