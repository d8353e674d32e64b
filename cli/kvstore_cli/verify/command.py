"""`kvstore verify`: does a running engine get the right answer from each of its cache tiers?"""

import json
import sys
from typing import Annotated

import typer

from kvstore_cli.common.engine_api import TIERS
from kvstore_cli.common.options import Json, confirm
from kvstore_cli.engines import engine_at
from kvstore_cli.verify import sglang, vllm
from kvstore_cli.verify.tiers import TierResult, drive, passed
from kvstore_cli.vllm.http import VLLMApi
from kvstore_proto.errors import SettingsError


def verify(
    url: Annotated[str, typer.Option(help="The SGLang or vLLM server.")] = "http://127.0.0.1:30000",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Flush the server's caches without asking.")] = False,
    tolerance: Annotated[
        float | None, typer.Option(help="How far logprobs may drift. Default: from the drift of an L1 hit.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run one prompt cold and from L1, L2 and L3 of a running engine, and compare the answers.

    PASS means that every tier was reached and gave the right answer. INCOMPLETE means that L3 did, and that L1 or L2
    was not reached. FAIL, which alone exits 1, means that an answer differs or that L3 was not reached.

    Keys come from SGLANG_API_KEY and SGLANG_ADMIN_API_KEY, or from VLLM_API_KEY.
    """
    if tolerance is not None and not tolerance >= 0:
        raise SettingsError(f"--tolerance is {tolerance}. Give a difference of logprobs, 0 or more, such as 0.05.")
    server = engine_at(url)
    plan = vllm.plan(server) if isinstance(server, VLLMApi) else sglang.plan(server)
    if not yes:
        tokens = plan.filler_tokens + 6 * plan.prefix_tokens
        confirm(f"This sends {server.url} about {tokens} tokens of random prompts and empties its L1 and L2 caches.")

    results = drive(server, plan, tolerance, lambda step: print(f"{step} ...", file=sys.stderr))
    report = {
        "engine": server.trait,
        "passed": passed(results),
        "not_checked": _not_checked(results),
        "dp_rank": server.dp_rank,
        "runs": [result._asdict() for result in results],
    }
    print(json.dumps(report) if as_json else _table(results, server.dp_rank))
    if not passed(results):
        raise typer.Exit(1)


def _not_checked(results: list[TierResult]) -> list[str]:
    return [result.tier for result in results if result.not_reached]


def _table(results: list[TierResult], dp_rank: int | None) -> str:
    row = "{:<6}{:>8}{:>8}{:>9}{:>16}{:>15}  {}".format
    lines = [row("Run", "Device", "Host", "Storage", "First token ms", "Logprob drift", "Output")]
    for result in results:
        drift = "too large" if result.drift is None else f"{result.drift:.1e}"
        output = "DIFFERS" if not result.matches else "not checked" if result.not_reached else "matches"
        output = "-" if result is results[0] else output
        lines.append(row(result.tier, *map(result.cached_tokens.get, TIERS), result.first_token_ms, drift, output))
    lines += [f"{result.tier} was not reached. {result.not_reached}" for result in results if result.not_reached]
    if dp_rank is not None:
        lines.append(f"Every prompt went to data-parallel rank {dp_rank}. The other ranks were not checked.")
    return "\n".join([*lines, _verdict(results)])


def _verdict(results: list[TierResult]) -> str:
    if differing := [result.tier for result in results if not result.matches]:
        return f"FAIL: the answer from {' and '.join(differing)} differs from the cold answer."
    if not passed(results):
        return "FAIL: nothing came from L3."
    if missed := _not_checked(results):
        return f"INCOMPLETE: L3 gave the right answer, but {' and '.join(missed)} could not be checked."
    return "PASS"
