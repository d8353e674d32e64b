"""The nodes that the service knows, and whether they are alive."""

import random
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from itertools import islice

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_NODES
from kvstore_proto.pages.holders import node_numbers
from kvstore_server.meta.directory.span import Span


class Member:
    """One conversation of a node. A node that reconnects is a new member and reports everything again."""

    def __init__(self, number: int, info: pb.NodeInfo, now: float) -> None:
        self.number = number
        self.info = info
        self.incarnation = info.incarnation
        self.capacity_bytes = info.capacity_bytes
        self.used_bytes = self.parts = self.copy_bytes = 0
        self.room_bytes = info.capacity_bytes  # neither used nor set aside for writes that are on their way
        self.spans: OrderedDict[Span, None] = OrderedDict()
        self.heard_at = now
        self.sequence = 0  # of the last report applied
        self.latest_epoch = 0
        self.synced = False
        self.drops: list[pb.Drop] = []  # chosen and not yet sent
        self.counts: Counter[str] = Counter()  # the ledger's


class Members:
    def __init__(self) -> None:
        self.by_number: dict[int, Member] = {}  # lost ones too, until their pages are out of the directory
        self.connected: dict[int, Member] = {}  # by incarnation
        self.absent: set[int] = set()  # numbers of the silent and the lost: lookups pass over their pages
        # Random, so that a client cannot mistake a restarted service's roster for the one it has.
        self.roster_version = random.SystemRandom().getrandbits(62) + 1
        self._roster = pb.Roster()
        self._writable: list[Member] | None = None
        self._free_numbers = deque(islice(node_numbers(), 2 * MAX_NODES))

    def live(self) -> Iterator[Member]:
        return (member for member in self.connected.values() if member.number not in self.absent)

    def writable(self) -> list[Member]:
        """The live ones that have reported all that they hold. It is the same list until that changes."""
        if self._writable is None:
            self._writable = [member for member in self.live() if member.synced]
        return self._writable

    def note_synced(self, member: Member) -> None:
        member.synced, self._writable = True, None

    def note_absent(self, member: Member, is_absent: bool) -> None:
        (self.absent.add if is_absent else self.absent.remove)(member.number)
        self._writable = None

    def is_connected(self, member: Member) -> bool:
        return self.connected.get(member.incarnation) is member

    def join(self, info: pb.NodeInfo, now: float) -> Member:
        if len(self.connected) >= MAX_NODES or not self._free_numbers:
            raise RefusedError(f"the cluster has {MAX_NODES} nodes, which is the most")
        member = Member(self._free_numbers.popleft(), info, now)
        self.by_number[member.number] = self.connected[member.incarnation] = member
        self.roster_version += 1
        return member

    def lose(self, member: Member) -> None:
        del self.connected[member.incarnation]
        self.note_absent(member, True)
        self.roster_version += 1

    def forget(self, member: Member) -> None:
        del self.by_number[member.number]
        self.absent.remove(member.number)
        self._free_numbers.append(member.number)

    def roster(self) -> pb.Roster:
        if self._roster.version != self.roster_version:
            nodes = {member.number: member.info for member in self.connected.values()}
            self._roster = pb.Roster(version=self.roster_version, nodes=nodes)
        return self._roster
