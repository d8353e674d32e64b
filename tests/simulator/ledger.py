"""What the checks know of each page: its parent, why it last left, and who is writing it."""

from collections import Counter, defaultdict

from kvstore_proto.pages.digests import NO_DIGEST, digest_keys, split_digests
from kvstore_server.meta.directory.tree import lineage
from kvstore_server.meta.events import EVICTIONS, Reason


def digests_of(keys):
    return split_digests(digest_keys(keys))


class Ledger:
    """That of one model."""

    def __init__(self, model):
        self.model = model
        self.epoch = 0
        self.parents = {}
        self.writing = Counter()
        self.in_use = Counter()  # by requests under way
        self.idle_since = {}  # the useful bytes that had been evicted when a request last named it
        self.headless = set()  # being written behind a page that is not stored
        self.damaged = set()
        self.removed_at = {}
        self.reasons = defaultdict(set)  # any of which is true of a page that is not there
        self.evicted = set()  # and not written since, nor tried in vain
        self.promised = set()  # the part and page of each True put, until a stated reason removes it

    def note_prompt(self, pages):
        self.in_use.update(pages)
        for page, parent in zip(pages, [None, *pages]):
            self.parents.setdefault(page, parent)

    def note_end(self, pages, evicted_bytes):
        self.in_use.subtract(pages)
        self.idle_since.update(dict.fromkeys(pages, evicted_bytes))

    def note_removal(self, pages, reason, now):
        for page in pages:
            self.removed_at[page] = now
            # A clear may overtake the unlisting of a lost node's pages, or the other way round.
            is_race = reason in (Reason.CLEARED, Reason.NODE_LOST)
            self.reasons[page] = {reason} | (self.reasons[page] & {Reason.CLEARED} if is_race else set())
            (self.evicted.add if reason in EVICTIONS else self.evicted.discard)(page)
            self.promised -= {(part.encoded, page) for part in self.model.parts}

    def note_clear(self, epoch, tree, now):
        """A service that has just started may have no tree yet."""
        self.epoch = epoch
        self.note_removal(list(holders_in(tree)) if tree else [], Reason.CLEARED, now)
        for reasons in self.reasons.values():
            if Reason.NODE_LOST in reasons:
                reasons.add(Reason.CLEARED)
        self.promised.clear()
        self.evicted.clear()

    def count_reachable(self, tree, unavailable, overdue_before):
        """Pages are cut off if the store evicted one before them, or if they have waited too long for that one."""
        listed, shards = holders_in(tree), len(self.model.parts)
        verdicts = {None: "reachable"}
        for page in listed:
            chain = []
            while page not in verdicts:
                holders = listed.get(page, {})
                if len(holders) < shards or any(map(unavailable.issuperset, holders.values())):
                    is_evicted = page in self.evicted and not holders and not self.writing[page]
                    is_overdue = not self.in_use[page] and self.idle_since[page] < overdue_before
                    verdicts[page] = "cut off" if is_evicted or is_overdue else "excused"
                else:
                    chain.append(page)
                    page = self.parents[page]
            verdicts.update(dict.fromkeys(chain, verdicts[page]))
        return Counter(verdicts[page] for page in listed)


def has_head(tree, page):
    """Whether the page is stored with all those before it. That is so of no page at all."""
    spans = list(lineage(tree.span_of(page))) if page else None
    return not page or (bool(spans) and spans[-1].parent_digest == NO_DIGEST)


def holders_in(tree):
    """For each page that has a part, the numbers of its holders by encoded part."""
    listed = defaultdict(dict)
    for span in tree.spans:
        pages = split_digests(span.digests)
        for part, column in span.columns.items():
            name = tree.parts[part].encoded
            for numbers, start, stop in column.runs(0, span.pages):
                for page in pages[start:stop] if numbers else ():
                    listed[page][name] = numbers
    return dict(listed)
