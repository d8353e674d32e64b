"""The node's waits and timeouts, under a clock that the test moves."""

from array import array

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import TRANSFER_BASE_S, Status
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Wait
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.records import Partition
from kvstore_server.node.core.requests import Pages
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, chain


def page(name):
    (digest,) = chain(name, 1)
    return Pages(Partition(MODEL, 0, PAGE), digest, [digest], array("I", [PAGE_BYTES]))


def run(steps, on_wait=lambda: False):
    """The result, and the time at the end. A wait lasts to its deadline unless `on_wait` changes something."""
    now = 0.0
    try:
        effect = next(steps)
        while True:
            if isinstance(effect, Wait) and not on_wait():
                now = effect.until
            effect = steps.send(now)
    except StopIteration as stop:
        return stop.value, now


def write(core, pages, as_copy=False):
    extents = yield from core.reserve(pages, PAGE_BYTES, 0, as_copy, 0)
    if isinstance(extents, Status):
        return extents
    return (
        yield from core.commit(
            pages, records.make(pages.sizes, [bytes(16)], [0], extents, 0), PAGE_BYTES, 0, as_copy, 0
        )
    )


def answer(core, **commands):
    core.reporter.apply(pb.Orders(acked_sequence=core.reporter.sequence, **commands))
    return True


@pytest.fixture
def core():
    """Has space for one page."""
    core = Core([PAGE_BYTES])
    core.register(pb.NodeInfo())
    return core


def test_a_write_that_the_service_never_lists_fails_before_the_client_gives_up(core):
    status, now = run(write(core, page("a")))
    assert status == Status.FAILED and 0 < now < TRANSFER_BASE_S


def test_a_write_fails_at_once_when_the_session_ends(core):
    assert run(write(core, page("a")), lambda: core.reporter.close() or True) == (Status.FAILED, 0)


def test_a_full_node_takes_a_write_once_the_service_has_evicted(core):
    assert run(write(core, page("a")), lambda: answer(core)) == (Status.OK, 0)
    assert run(write(core, page("b")))[0] == Status.FULL
    assert core.reporter.outbox[-1].report.wanted_bytes == PAGE_BYTES
    drop = pb.Drop(parts=pb.Parts(namespace=MODEL, part=PAGE, digests=page("a").packed_digests))
    assert run(write(core, page("b")), lambda: answer(core, drops=[drop])) == (Status.OK, 0)


def test_a_write_that_a_clear_overtakes_is_stale(core):
    assert run(write(core, page("a")), lambda: answer(core, epochs=pb.Epochs(floor=1)))[0] == Status.STALE


def test_one_reader_fetches_a_copy_and_the_others_wait_for_it(core):
    pages = page("a")
    assert [core.begin_copies(pages, 0) for _ in range(2)] == [b"\1", b"\0"]
    found, now = run(core.find(pages, True, 0))
    assert found == [b""] and 0 < now < TRANSFER_BASE_S

    def leave_copy():
        run(write(core, pages, as_copy=True)), core.end_copies(pages)
        return True

    found, now = run(core.find(pages, True, 0), leave_copy)
    assert all(found) and now == 0


def test_requests_get_a_turn_however_long_freeing_cleared_parts_takes(core):
    run(write(core, page("a")), lambda: answer(core))
    answer(core, epochs=pb.Epochs(floor=1))
    steps = Maintenance(core, 0).begin_erase(0)
    next(steps)
    assert core.table.space.free_bytes == PAGE_BYTES
    freed_at = 0.1
    assert freed_at < steps.send(freed_at).until < freed_at + 0.01


def test_a_service_that_answers_no_heartbeat_is_given_up(core):
    assert run(core.reporter.keep_alive(0))[1] == pytest.approx(10)
    assert not core.reporter.is_open


def test_the_copy_that_has_gone_longest_without_a_read_leaves_first():
    core = Core([2 * PAGE_BYTES])
    for name in "abc":
        assert run(write(core, page(name), as_copy=True))[0] == Status.OK
        run(core.find(page("a"), False, 0))
    assert [all(run(core.find(page(name), False, 0))[0]) for name in "abc"] == [True, False, True]


def test_a_clear_frees_the_copies(core):
    run(write(core, page("a"), as_copy=True))
    answer(core, epochs=pb.Epochs(floor=1))
    core.table.space.end_erase(run(Maintenance(core, 0).begin_erase(0))[0])
    run(core.reporter.keep_alive(0))
    assert core.table.space.free_bytes == PAGE_BYTES
    assert core.reporter.outbox[-1].heartbeat.copy_bytes == 0


def test_the_report_that_confirms_a_clear_says_what_is_left_to_erase(core):
    run(write(core, page("a")), lambda: answer(core))
    answer(core, epochs=pb.Epochs(floor=1))
    assert core.reporter.outbox[-1].report.unerased_bytes == PAGE_BYTES


def test_a_write_waits_for_space_that_is_being_erased_and_has_nothing_evicted(core):
    run(write(core, page("a")), lambda: answer(core))
    answer(core, epochs=pb.Epochs(floor=1))
    erasing, _ = run(Maintenance(core, 0).begin_erase(0))
    pages = page("b")._replace(partition=Partition(MODEL, 1, PAGE))
    space, _ = run(core.reserve(pages, PAGE_BYTES, 0, False, 0), lambda: core.table.space.end_erase(erasing) or True)
    assert space == [erasing] and not any(sent.report.wanted_bytes for sent in core.reporter.outbox)
