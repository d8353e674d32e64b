"""What a rank tells its embedded node about the other ranks of its engine. This is internal, and not a setting."""

import os
from pathlib import Path
from typing import NamedTuple

from kvstore_proto.host.procfs import read_counters, read_status

_VARIABLE = "_KVSTORE_SIBLINGS"


class Siblings(NamedTuple):
    engine: int  # An id that every rank of one engine shares. It is never 0.
    ranks: int  # The ranks on this host, including this one.
    pools_to_come_bytes: int  # The host pools that the ranks have yet to take.

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: ",".join(map(str, self))}

    @classmethod
    def from_environment(cls) -> "Siblings | None":
        text = os.environ.get(_VARIABLE)
        return cls(*map(int, text.split(","))) if text else None


def pools_to_come_bytes(ranks: int, pool_bytes: int, proc: Path = Path("/proc")) -> int:
    """How much of their host pools the other ranks on this host have yet to take.

    Ranks have the same name and parent, and each lacks as much as it is smaller than this one, up to a whole pool.
    Counting every pool in full would refuse donations that fit, because ranks usually take theirs at the same moment.
    """
    me = (proc / "self").resolve()
    mine, my_bytes = _name_and_parent(me), _held_bytes(me)
    others = [path for path in proc.glob("[0-9]*") if mine and path.name != me.name and _name_and_parent(path) == mine]
    sizes = sorted(map(_held_bytes, others), reverse=True)[: ranks - 1]
    return (ranks - 1 - len(sizes)) * pool_bytes + sum(min(max(my_bytes - size, 0), pool_bytes) for size in sizes)


def _name_and_parent(process: Path) -> list[str]:
    return [value for name, value in read_status(process).items() if name in ("Name", "PPid")]


def _held_bytes(process: Path) -> int:
    counters = read_counters(process / "status")
    return sum(counters.get(name, 0) for name in ("RssAnon", "RssShmem", "HugetlbPages"))
