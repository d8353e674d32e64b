"""Why a page is not there."""

from enum import Enum


class Reason(str, Enum):
    NEVER_WRITTEN = "never_written"
    EVICTED = "evicted"
    NODE_LOST = "node_lost"
    CLEARED = "cleared"
    INCOMPLETE = "incomplete"
    UNREACHABLE = "unreachable"
    CORRUPT = "corrupt"
    FORGOTTEN = "forgotten"
