"""Each namespace's epoch, the one durable fact. A clear raises it, and parts of a lower one are dead."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CLEARED_NAMESPACES
from kvstore_proto.pages.names import namespace_id


@dataclass(frozen=True)
class Epochs:
    floor: int = 0  # A clear of everything raises this, to cover namespaces that only unreachable nodes hold.
    by_namespace: Mapping[str, int] = field(default_factory=dict)

    def of(self, namespace: bytes) -> int:
        return self.by_namespace.get(namespace_id(namespace), self.floor)

    @property
    def latest(self) -> int:
        return max(self.by_namespace.values(), default=self.floor)

    def after_clear(self, namespace: bytes | None, unix_time_s: float) -> "Epochs":
        """The epochs once this namespace, or every one, is cleared."""
        # Counting from the clock keeps a new epoch above all old ones even if the stored state was lost.
        epoch = max(self.latest + 1, int(unix_time_s * 1e6))
        if namespace is None:
            return Epochs(epoch)
        by_namespace = {**self.by_namespace, namespace_id(namespace): epoch}
        if len(by_namespace) > MAX_CLEARED_NAMESPACES:
            raise RefusedError(
                f"{MAX_CLEARED_NAMESPACES} different namespaces have been cleared, which is the most. "
                "`kvstore clear --all` starts the count again."
            )
        return Epochs(self.floor, by_namespace)

    def merged(self, other: "Epochs") -> "Epochs":
        floor = max(self.floor, other.floor)
        names = {*self.by_namespace, *other.by_namespace}
        highest = {name: max(self.by_namespace.get(name, 0), other.by_namespace.get(name, 0)) for name in names}
        return Epochs(floor, {name: epoch for name, epoch in highest.items() if epoch > floor})

    def to_message(self) -> pb.Epochs:
        return pb.Epochs(floor=self.floor, by_namespace=self.by_namespace)

    @classmethod
    def from_message(cls, message: pb.Epochs) -> "Epochs":
        return cls(message.floor, dict(message.by_namespace))
