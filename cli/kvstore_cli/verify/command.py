"""`kvstore verify`: does a running SGLang get the right answer from each of its cache tiers?"""

import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

from kvstore_cli.common.options import Json, ask_leave
from kvstore_cli.sglang.http import TIERS, SGLangApi
from kvstore_cli.verify.tiers import Run, drive, passed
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
        ask_leave(f"This sends {server.url} about {tokens} tokens of random prompts and empties its L1 and L2 caches.")

    runs = drive(server, info, tolerance, lambda step: print(f"{step} ...", file=sys.stderr))
    print(json.dumps({"passed": passed(runs), "runs": [asdict(run) for run in runs]}) if as_json else _table(runs))
    if not passed(runs):
        raise typer.Exit(1)


def _table(runs: list[Run]) -> str:
    row = "{:<6}{:>8}{:>8}{:>9}{:>16}{:>15}  {}".format
    lines = [row("Run", "Device", "Host", "Storage", "First token ms", "Logprob drift", "Output")]
    for run in runs:
        drift = "too large" if run.drift is None else f"{run.drift:.1e}"
        output = "-" if run is runs[0] else "matches" if run.matches else "DIFFERS"
        lines.append(row(run.tier, *(run.cached_tokens[tier] for tier in TIERS), run.first_token_ms, drift, output))
    lines += [f"{run.tier} was not reached. {run.not_reached}" for run in runs if run.not_reached]
    if differing := [run.tier for run in runs if not run.matches]:
        lines.append(f"FAIL: the answer from {' and '.join(differing)} differs from the cold run's.")
    else:
        lines.append("PASS" if passed(runs) else "FAIL: nothing came from L3.")
    return "\n".join(lines)
