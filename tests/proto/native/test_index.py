"""The directory's index, held to a dict."""

import gc
import random
import sys
import weakref

import pytest

from kvstore_proto import native


class Span:
    def __init__(self, *pages):
        self.digests = digests(*pages)


def digests(*pages):
    return b"".join(page.to_bytes(16, "little") for page in pages)


@pytest.mark.parametrize("most_pages", [600, 30_000])
def test_it_agrees_with_a_dict_as_it_grows_and_shrinks(most_pages):
    rng, index, expected, spans = random.Random(most_pages), native.Index(), {}, []
    pages = [rng.choice([page, page << 64, rng.getrandbits(128)]) for page in range(1, most_pages)]
    for share_added in (0.9, 0.5, 0.1, 0.7, 0):
        for _ in range(most_pages // 10):
            if rng.random() < share_added:
                new = [page for page in rng.sample(pages, 20) if page not in expected]
                spans.append((span := Span(*new), new))
                assert index.add(span.digests, span) == len(new)
                expected |= dict.fromkeys(new, span)
            elif spans:
                span, held = spans.pop(rng.randrange(len(spans)))
                index.remove(span.digests)
                assert all(expected.pop(page) is span for page in held)
        assert len(index) == len(expected)
        assert all(index.get(digests(page)) is expected.get(page) for page in pages)


def test_adding_stops_at_a_page_that_is_known_or_repeated():
    index, first, second = native.Index(), Span(1, 2), Span(3)
    assert (index.add(digests(1, 2, 1, 9), first), index.add(digests(3, 2, 8), second)) == (2, 1)
    assert [index.get(digests(page)) for page in (1, 2, 3, 8, 9)] == [first, first, second, None, None]


def test_matches_are_the_longest_runs_in_a_span_or_in_none():
    index, head, tail = native.Index(), Span(1, 2, 3), Span(4, 5)
    index.add(head.digests + tail.digests, head), index.move(tail.digests, tail)
    asked = digests(2, 3, 4, 8, 9, 5, 1, 3)
    assert index.matches(asked) == [
        (head, 1, 0, 2),
        (tail, 0, 2, 1),
        (None, 0, 3, 2),
        (tail, 1, 5, 1),
        (head, 0, 6, 1),
        (head, 2, 7, 1),
    ]
    assert index.matches(asked, 4, 2) == [(None, 0, 4, 1), (tail, 1, 5, 1)]
    assert index.matches(asked, 8) == index.matches(asked, -1) == index.matches(b"") == []


def test_it_lets_go_of_its_spans_even_in_a_cycle():
    index, span, other = native.Index(), Span(*range(1000)), Span()
    before = sys.getrefcount(other)
    index.add(span.digests, other), index.move(digests(*range(500)), span), index.remove(digests(*range(500, 1000)))
    assert sys.getrefcount(other) == before
    span.index, watched = index, weakref.ref(span)
    del index, span
    gc.collect()
    assert watched() is None


def test_misuse_is_an_error():
    index = native.Index()
    index.add(digests(1), Span(2)), index.add(digests(3), object())
    for error, call, *arguments in [
        (KeyError, index.remove, digests(5)),
        (KeyError, index.matches, digests(1)),
        (AttributeError, index.matches, digests(3)),
        (ValueError, index.add, b"short", None),
        (TypeError, index.get, "text"),
    ]:
        with pytest.raises(error):
            call(*arguments)
    assert index.get(b"") is None
