"""What comes out of the core's entrance, and in which order."""

from array import array

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import UnavailableError
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta import events
from kvstore_server.meta.core import Config, Core
from kvstore_server.meta.core.store import LOST_AFTER_S
from kvstore_server.meta.messages import Close, EpochsSaved, MaintenanceDue, SaveEpochs, Send, Signal, Tick
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, Model, chain

PAGES = chain("a", 4)
SIZES = array("I", [PAGE_BYTES] * 4).tobytes()
REGISTER = pb.Register(node=pb.NodeInfo(incarnation=9, name="one", capacity_bytes=4 * PAGE_BYTES))


def handle(core, peer, signal=None, now=0.0, **request):
    outputs = core.handle(peer, signal or pb.Request(**request), now)
    return [output for output in outputs if not isinstance(output, MaintenanceDue)]


def names(outputs):
    return [
        f"{output.reply.WhichOneof('kind')} to {output.peer}" if isinstance(output, Send) else type(output).__name__
        for output in outputs
    ]


def maintain(core, now=0.0):
    """The messages of more steps than any job here takes."""
    return [
        output for _ in range(20) for output in handle(core, None, Signal.MAINTAIN, now) if isinstance(output, Send)
    ]


@pytest.fixture
def core():
    """Has one node, which PAGES fill."""
    core = Core(Config("lru", high_watermark=1), Epochs(), 0.0)
    handle(core, "node", register=REGISTER)
    parts = pb.Parts(
        namespace=MODEL, part=PAGE, digests=b"".join(PAGES), parents=b"".join([bytes(16), *PAGES[:3]]), sizes=SIZES
    )
    outputs = handle(core, "node", report=pb.Report(sequence=1, stored=[parts], synced=True))
    assert names(outputs) == ["orders to node", "NamespaceCreated", "Written"]
    return core


def test_a_request_gives_one_event_however_many_ranks_ask(core):
    lookup = pb.Lookup(namespace=MODEL, digests=b"".join(chain("a", 6)), parts=[PAGE], request_id="r")
    first = handle(core, "rank 0", lookup=lookup)
    assert names(first) == ["found to rank 0", "FirstHit", "LookedUp"]
    assert first[-1][2:5] == (4, events.Reason.NEVER_WRITTEN, [(9, 4)])
    assert names(handle(core, "rank 1", lookup=lookup)) == ["found to rank 1"]


def test_a_node_is_told_to_drop_before_the_writer_is_told_where_to_write(core):
    write = pb.Write(part=PAGE, digests=b"".join(chain("b", 4)), sizes=SIZES)
    outputs = handle(core, "client", place=pb.Place(namespace=MODEL, writes=[write]))
    assert names(outputs) == ["orders to node", "placed to client", "Removed"]
    assert outputs[0].reply.orders.drops[0].parts.digests == outputs[-1].digests == b"".join(PAGES)


def test_a_long_eviction_sends_its_drops_as_it_goes():
    core = Core(Config("lru", high_watermark=0.5, low_watermark=0.25), Epochs(), 0.0)
    handle(core, "node", register=REGISTER)
    sizes = array("I", [REGISTER.node.capacity_bytes // 32] * 32).tobytes()
    unrelated = pb.Parts(namespace=MODEL, part=PAGE, digests=b"".join(chain("b", 32)), parents=bytes(512), sizes=sizes)
    handle(core, "node", report=pb.Report(sequence=1, stored=[unrelated], synced=True))
    outputs = [output for step in range(5) for output in handle(core, None, Signal.MAINTAIN, step / 1000)]
    assert [len(output.reply.orders.drops) for output in outputs if isinstance(output, Send)] == [8, 8, 8]


def test_a_clear_is_saved_then_announced_then_confirmed(core):
    handle(core, None, Tick(unix_time_s=1000))
    (save,) = handle(core, "admin", now=1, clear=pb.Clear(namespace=MODEL, who="ops"))
    assert save.epochs.of(MODEL) == 1001_000_000
    assert handle(core, None, Signal.DESCRIBE)[0].namespaces[0].pages == 4
    announcement, cleared = handle(core, None, EpochsSaved(), now=1)
    assert (announcement.peer, announcement.reply.orders.epochs) == ("node", save.epochs.to_message())
    assert cleared == events.Cleared("model", "ops", 4)
    assert not maintain(core, now=1)
    handle(core, "node", now=1, report=pb.Report(sequence=2, latest_epoch=save.epochs.latest))
    assert names(maintain(core, now=1)) == ["done to admin"]


def test_a_clear_waits_a_second_at_most_for_a_node(core):
    handle(core, "admin", clear={}), handle(core, None, EpochsSaved())
    assert not maintain(core, now=0.9)
    assert names(maintain(core, now=1)) == ["done to admin"]


def test_clears_are_saved_one_at_a_time_and_a_failed_one_changes_nothing(core):
    assert names(handle(core, "first", clear={})) == ["SaveEpochs"]
    assert not handle(core, "second", clear=pb.Clear(namespace=MODEL))
    refused, save = handle(core, None, EpochsSaved(UnavailableError("no etcd")))
    assert (refused.peer, refused.reply.refusal) == ("first", pb.Refusal(message="no etcd", try_again=True))
    assert save == SaveEpochs(Epochs().after_clear(MODEL, 0))


def test_a_pause_of_the_service_is_not_held_against_a_node(core):
    assert not handle(core, None, Tick(0, paused_s=60), now=60)
    assert [event.change for event in handle(core, None, Tick(0), now=62)] == ["node_silent"]
    close, event = handle(core, None, Tick(0), now=61 + LOST_AFTER_S)
    assert (close, event.change) == (Close("node"), "node_lost")


def test_a_node_that_registers_again_has_its_former_session_closed(core):
    outputs = handle(core, "again", register=REGISTER)
    assert outputs[0] == Close("node")
    assert [event.change for event in outputs[2:]] == ["node_lost", "node_joined"]


def test_a_gap_in_a_nodes_reports_ends_its_session(core):
    outputs = handle(core, "node", report=pb.Report(sequence=3))
    assert names(outputs) == ["refusal to node", "Close", "NodeChanged"]
    assert outputs[0].reply.refusal.try_again


def test_a_full_node_that_reports_first_after_a_restart_loses_nothing():
    model, pages = Model("lru", [200 * PAGE_BYTES] * 2), chain("long", 300)
    model.serve(pages)
    full, other = sorted(model.nodes, key=lambda node: -node.used_bytes)
    assert full.used_bytes == full.info.capacity_bytes
    model.nodes.remove(other)
    model.restart_service()
    model.wait(1), model.maintain()
    model.nodes.append(other)
    model.register(other)
    model.wait(1), model.maintain()
    assert model.lookup(pages) == 300


def node_map(model, takes_changes, since=0):
    return model.call(list_nodes={}, roster_version=since, takes_roster_changes=takes_changes).roster


def test_a_client_gets_only_the_changes_to_its_node_map_if_it_takes_them_and_is_not_far_behind():
    model = Model("lru", [PAGE_BYTES] * 5)
    had, gone = node_map(model, True).version, model.nodes[0]
    model.kill(gone)
    new = model.add_node(PAGE_BYTES)
    changes = node_map(model, True, had)
    assert (changes.since_version, dict(changes.nodes), changes.gone) == (had, {new.number: new.info}, [gone.number])
    whole = node_map(model, False, had)
    assert (whole.version, whole.since_version, len(whole.nodes), whole.gone) == (changes.version, 0, 5, [])
    assert node_map(model, True, had + 1000) == node_map(model, True, 0) == whole
    for _ in range(40):
        model.kill(model.add_node(PAGE_BYTES))
    assert node_map(model, True, had) == node_map(model, False, had)
