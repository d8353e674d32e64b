"""The nodes as the directory of disks sees them. Each has a twin there, with its number and with sums of its own."""

from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.meta.directory.nodes import Node, Nodes


class DiskNodes(Nodes):
    def __init__(self, nodes: Nodes) -> None:
        super().__init__(first_map_version=0)
        self.unavailable = nodes.unavailable
        self._nodes = nodes

    def twin_of(self, node: Node) -> Node:
        if (twin := self.by_number.get(node.number)) is None:
            twin = self.by_number[node.number] = Node(node.peer, node.number, node.info, node.version, node.heard_at)
        twin.opened_at = node.clock_read_at
        return twin

    def forget(self, node: Node) -> None:
        del self.by_number[node.number]

    def queue_drop(self, node: Node, parts: pb.Parts, is_on_disk: bool = True) -> None:
        self._nodes.queue_drop(self._nodes.by_number[node.number], parts, is_on_disk)

    def queue_renewal(self, node: Node, parts: pb.Parts) -> None:
        self._nodes.queue_renewal(self._nodes.by_number[node.number], parts)
