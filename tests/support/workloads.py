"""Made-up traffic. A request is a list of page numbers, head first; equal numbers mean equal whole prefixes."""

import heapq
import itertools
import random
from collections import OrderedDict

from kvstore_cli.replay.disk import SimulationWithDisk
from kvstore_proto.pages.digests import digest_keys
from kvstore_server.meta.simulation import Simulation
from kvstore_server.meta.stats.collector import Collector


def conversations(seed, requests, at_once, system_prompts, system_pages, first_pages, turn_pages, go_on, pause_spread):
    """`at_once` conversations are under way. The sizes are means, and `go_on` is the chance of another turn."""
    rng, numbers = random.Random(seed), itertools.count(seed << 32)

    def pages(mean):
        return list(itertools.islice(numbers, 1 + int(rng.expovariate(1 / mean))))

    systems = [pages(system_pages) for _ in range(system_prompts)]
    due = [(rng.random(), slot, []) for slot in range(at_once)]
    heapq.heapify(due)
    for _ in range(requests):
        now, slot, history = heapq.heappop(due)
        history = history + pages(turn_pages) if history else rng.choice(systems) + pages(first_pages)
        yield history
        heapq.heappush(due, (now + rng.lognormvariate(0, pause_spread), slot, history if rng.random() < go_on else []))


def agents(requests=4000, seed=1):
    """Long conversations that grow a little at each of many turns."""
    return list(conversations(seed, requests, 60, 3, 16, 12, 3, 0.96, 0.5))


def chat(requests=4000, seed=2):
    """Short conversations, with pauses of very different lengths."""
    return list(conversations(seed, requests, 400, 10, 2, 8, 2, 0.55, 1.5))


def documents(requests=4000, seed=3):
    """One question each, about documents of which a few are popular."""
    rng, numbers = random.Random(seed), itertools.count(seed << 32)
    texts = [list(itertools.islice(numbers, rng.randint(4, 40))) for _ in range(1500)]
    chosen = rng.choices(texts, [1 / rank**0.9 for rank in range(1, 1501)], k=requests)
    return [[*text, next(numbers)] for text in chosen]


def changing(requests=4000):
    return agents(requests // 2) + chat(requests // 2)


def changing_back(requests=4000):
    return chat(requests // 2) + agents(requests // 2)


def behind_engines(requests, pages_each, engines=4):
    """How many leading pages of each request the L1 and L2 of its engine serve. Routing prefers a long match."""
    rng, caches, starts = random.Random(0), [OrderedDict() for _ in range(engines)], []
    for pages in requests:
        hits = [sum(1 for _ in itertools.takewhile(cache.__contains__, pages)) for cache in caches]
        engine = hits.index(max(hits)) if max(hits) > max(1, 0.3 * len(pages)) else rng.randrange(engines)
        starts.append(hits[engine])
        cache = caches[engine]
        for page in reversed(pages):
            cache[page] = None
            cache.move_to_end(page)
        while len(cache) > pages_each:
            cache.popitem(last=False)
    return starts


def distinct_pages(requests):
    return len({page for pages in requests for page in pages})


def simulate(policy, capacity_pages, requests, starts=None):
    """The percentage of pages hit in any tier."""
    return _hit_percent(Simulation(policy, capacity_pages), requests, starts)


def estimated_curve(capacity_pages, requests):
    """What the service would say of other capacities after this traffic."""
    return _curve(capacity_pages, requests).estimate()


def estimated_disks(capacity_pages, requests):
    """For each disk that the service would offer, its estimate and the percentage that a replay hits."""
    return [
        (
            factor,
            100 * rate,
            _hit_percent(SimulationWithDisk("hit_density", capacity_pages, factor * capacity_pages), requests, None),
        )
        for factor, rate in _curve(capacity_pages, requests).estimate_disks()[1:]
    ]


def _curve(capacity_pages, requests):
    simulation = Simulation("hit_density", capacity_pages)
    collector = Collector(simulation.core.ranking, 0)
    simulation.on_event = lambda event: collector.record(event, 0)
    _hit_percent(simulation, requests, None)
    return collector.curves.memory


def _hit_percent(simulation, requests, starts):
    hits = 0
    for pages, start in zip(requests, starts or itertools.repeat(0)):
        hits += start + (simulation.serve(digest_keys(list(map(str, pages))), start) if start < len(pages) else 0)
    return 100 * hits / sum(map(len, requests))
