"""The staging memory that a node or a rank shares with its RDMA agent.

    | the probe's page | a buffer to send from, for each lane | a buffer to receive in, for each lane |

A node sends from its own segments, and has no buffers for that. Peers cache the keys of the memory that they read, so
the two kinds are apart: only a buffer that receives is ever registered again.
"""

from typing import NamedTuple

from kvstore_proto.native import STAGED_CHUNK_BYTES

LANES = 8  # Each is one transfer at a time, for which Mooncake polls on a core.
BUFFER_BYTES = 2 * STAGED_CHUNK_BYTES
PROBE_PAGE = bytes(range(256)) * 256
_PROCESS_BYTES = 64 << 20  # the agent's own memory, with Mooncake's queues


class Layout(NamedTuple):
    sends: bool

    @property
    def shown_bytes(self) -> int:
        """The size of what peers read, which comes first."""
        return self.sending_at(LANES * self.sends)

    @property
    def size_bytes(self) -> int:
        return self.receiving_at(LANES)

    @property
    def budget_bytes(self) -> int:
        return self.size_bytes + _PROCESS_BYTES

    def sending_at(self, lane: int) -> int:
        return len(PROBE_PAGE) + lane * BUFFER_BYTES

    def receiving_at(self, lane: int) -> int:
        return self.shown_bytes + lane * BUFFER_BYTES


OF_NODE, OF_RANK = Layout(sends=False), Layout(sends=True)
