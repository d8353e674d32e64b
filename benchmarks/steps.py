"""The CPU time of the service's longest steps, in a full store, under the loads that make them longest.

python -m benchmarks.steps
"""

import gc
import time
from collections import defaultdict

import numpy

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_STEP_CHAINS, MAX_STEP_PAGES
from kvstore_proto.pages.names import Part
from tests.server.meta.model import PAGE_BYTES, Model, chain

CAPACITY_PAGES = 65536
KINDS = ("lookup", "place", "report", "maintain")


class Timed(Model):
    def __init__(self):
        super().__init__("hit_density", [CAPACITY_PAGES * PAGE_BYTES // 8] * 8)
        self.steps_ms, handle = defaultdict(list), self.core.handle

        def timed(peer, request, now):
            started = time.thread_time()
            outputs = list(handle(peer, request, now))
            kind = request.WhichOneof("kind") if isinstance(request, pb.Request) else "maintain"
            self.steps_ms[kind].append(1e3 * (time.thread_time() - started))
            return outputs

        self.core.handle = timed

    def write(self, pages, parent=b"", **fields):
        while not self.put(pages, parent, can_wait=True, **fields):
            pass


def long_prompts(model, number, pages=MAX_STEP_PAGES):
    prompt = chain(number, pages)
    model.lookup(prompt)
    for start in range(0, pages, MAX_STEP_PAGES):
        model.write(prompt[start : start + MAX_STEP_PAGES], prompt[start - 1] if start else b"")
    model.lookup(prompt)


def very_long_prompts(model, number):
    long_prompts(model, number, 8 * MAX_STEP_PAGES)


def eight_ranks(model, number):
    prompt = chain(number, 1024)
    for shard in range(8):
        model.lookup(prompt, part=(part := Part("kv", shard, 8).encoded))
        model.write(prompt, parts=[part])


def large_parts_among_small_leaves(model, number):
    for batch in range(64):
        leaves = chain(f"{number}/{batch}", MAX_STEP_CHAINS)
        model.write([page for leaf in leaves for page in (chain("head", 1)[0], leaf)])
    model.write(chain(number, 1), sizes=[1000 * PAGE_BYTES])


def main():
    gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)  # As in the service.
    print("| Median / longest, ms |", " | ".join(KINDS), "|")
    print("|---" * (1 + len(KINDS)) + "|")
    for load in (long_prompts, very_long_prompts, eight_ranks, large_parts_among_small_leaves):
        model = Timed()
        for number in range(40):
            load(model, number)
            model.maintain()
        cells = (numpy.percentile(model.steps_ms[kind] or [0], [50, 100]) for kind in KINDS)
        print(f"| {load.__name__} |", " | ".join("{:.1f} / {:.1f}".format(*cell) for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
