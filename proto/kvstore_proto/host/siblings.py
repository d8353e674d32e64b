"""What a rank tells the node that it starts about the other ranks of its engine. Internal: not a setting."""

import os
from typing import NamedTuple

_VARIABLE = "_KVSTORE_SIBLINGS"


class Siblings(NamedTuple):
    engine: int  # The same for every rank of one engine, and never 0.
    ranks: int  # On this host, this one included.
    pools_to_come_bytes: int  # Host pools that the ranks have yet to take.

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: ",".join(map(str, self))}

    @classmethod
    def from_environment(cls) -> "Siblings | None":
        text = os.environ.get(_VARIABLE)
        return cls(*map(int, text.split(","))) if text else None
