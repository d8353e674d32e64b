"""What would make a prefix hit."""

from typing import Any, NamedTuple

from kvstore_cli.common.engine_api import Attachment
from kvstore_cli.common.text import counted
from kvstore_cli.sglang.http import DEFAULT_PREFETCH_THRESHOLD, SGLangApi
from kvstore_cli.vllm.http import VLLMApi
from kvstore_proto.pages.names import Namespace

Answer = dict[str, Any]

_BY_REASON = {
    "evicted": "Add memory or a disk. `kvstore stats` shows how much either would help.",
    "over_quota": "Raise this model's entry in the service's namespace_quotas. More memory alone will not help.",
    "node_lost": "The page returns when an engine computes it again. A keeper saves pages through a node's restart,"
    " and `kvstore drain` before its removal.",
    "cleared": "The page returns when an engine computes it again.",
    "expired": "Raise the service's page_ttl_s, if your rules for retention allow it.",
    "incomplete": "Look in `kvstore stats` for an engine with failed puts or too few ranks, and read that rank's log.",
    "unreachable": "Check that node's process, host and link. Its pages hit again once it answers.",
    "corrupt": "The page returns when an engine computes it again. If this repeats, check the node's hardware.",
    "forgotten": "Send the request again, and ask soon after its next miss.",
}


class Question(NamedTuple):
    """How the prefix was given."""

    tokens: list[int] | None  # It is None if page keys were given.
    is_bare_text: bool  # Whether it was text, with no chat template.
    cache_salt: str | None
    extra_key: str | None


class PassedUp(NamedTuple):
    finding: str
    remedy: str


def passed_up(answer: Answer, namespace: Namespace, question: Question, attachment: Attachment) -> PassedUp | None:
    """Why the engine would fetch none of the pages that are stored, if so."""
    if not answer["stored_pages"]:
        return None
    if attachment.access_mode == "write":
        return PassedUp("its access_mode is write", "Set vLLM's access_mode to readwrite.")
    if SGLangApi.trait not in namespace.traits:
        return None
    pages, threshold = answer["stored_pages"], attachment.prefetch_threshold
    if question.tokens is not None:  # SGLang always computes the last token, so it does not ask for that one's page.
        pages = min(pages, (len(question.tokens) - 1) // namespace.page_tokens)
    if not pages:
        return PassedUp("it always computes the page of a prompt's last token", "Only a longer prompt can use it.")
    tokens = pages * namespace.page_tokens
    if tokens >= (DEFAULT_PREFETCH_THRESHOLD if threshold is None else threshold):
        return None
    limit = f"{DEFAULT_PREFETCH_THRESHOLD}, unless that was changed" if threshold is None else f"{threshold:,}"
    return PassedUp(
        f"a hit of {counted(tokens, 'token')} is under SGLang's prefetch_threshold of {limit}",
        "To fetch hits this short, lower prefetch_threshold in --hicache-storage-backend-extra-config.",
    )


def remedies(answer: Answer, namespace: Namespace, question: Question, attachment: Attachment) -> list[str]:
    """For the page at which the prefix stops. The likeliest comes first."""
    if (stop := answer["stop"]) is None:
        return []
    if end := stop.get("end"):
        if lacks_only_the_window(end):
            return [_window_remedy(namespace)]
        stop = end
    reason = stop["reason"]
    found = [_BY_REASON[reason]] if reason in _BY_REASON else []
    if reason not in ("never_written", "forgotten"):  # For the other reasons, these very keys were once stored here.
        return found
    if stop["other_namespaces"]:
        return ["Engines share pages only within one namespace. If these should, start them with the same settings."]
    if question.tokens is None:
        return [*found, "Check that these are the writer's keys, from its first page on, and that its put succeeded."]
    hints = [*attachment.writing_remedies]
    if not stop["page"]:
        last = found or ["Otherwise no request has begun like this, or its write failed: see `kvstore stats`."]
        return [*hints, *_other_keys(question), *last]
    first_token = stop["page"] * namespace.page_tokens + 1
    hints.append(
        f"It probably parts from earlier prompts in tokens {first_token:,} to"
        f" {first_token + namespace.page_tokens - 1:,}. Put what varies, such as a date or an id, last."
    )
    if VLLMApi.trait in namespace.traits:
        hints.append("If vLLM generated those tokens in an earlier turn, set offload_prompt_only to false.")
    # Its head matched, but that may be another request's, which had no salt.
    return [*hints, *_other_keys(question)]


def with_node_trouble(answer: Answer, stats: dict[str, Any], engine_name: str | None) -> Answer:
    """Adds what the stats know and the directory does not: bad links, and a node that has yet to come back."""
    unreachable = [
        node["name"]
        for node in stats["nodes"]
        if node["name"] in answer["nodes"]
        and any(engine_name in (None, each) for each in node.get("unreachable_from", ()))
    ]
    found, stop = answer["remedies"], answer["stop"] or {}
    if any(node["name"] == stop.get("node") for node in stats.get("lost_nodes", ())):
        found = [f"Start node {stop['node']} again. If it has a keeper or a disk, it may still have the page."]
    if unreachable:
        found = ["Run `kvstore doctor` on the engine's host, and mend the link.", *found]
    return answer | {"unreachable_nodes": unreachable, "remedies": found}


def lacks_only_the_window(stop: Answer) -> bool:
    """Whether no rank has it, as is normal. If some ranks have it, the others' writes failed."""
    parts = stop.get("missing_parts", ())
    pools = [part["pool"] for part in parts]
    return stop["reason"] == "incomplete" and all(pools.count(part["pool"]) == part["shards"] for part in parts)


def _other_keys(question: Question) -> list[str]:
    """Each of these changes the key of every page."""
    hints = ["If it was a chat request, add --chat."] if question.is_bare_text else []
    if question.cache_salt is None:
        hints.append("If the request had a cache_salt, give it with --cache-salt.")
    if question.extra_key is None:
        hints.append("If it had an extra_key or a LoRA adapter, give that or the adapter's digest with --extra-key.")
    return hints


def _window_remedy(namespace: Namespace) -> str:
    remedy = "Engines keep a window or a state at only some points, such as a prompt's end."
    if VLLMApi.trait in namespace.traits:
        return f"{remedy} This prefix will hit after one miss. --prefix-cache-retention-interval keeps more of them."
    return f"{remedy} Send the shared prefix once as a prompt of its own, so that one is stored there."
