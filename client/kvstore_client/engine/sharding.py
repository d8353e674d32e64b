"""Which shard of a page a rank holds. Every shard that is counted here must really be written by some rank."""

from dataclasses import dataclass

from kvstore_client.parts import Part


@dataclass(frozen=True)
class Rank:
    """A rank's place in tensor, pipeline and context parallelism. Data-parallel replicas have the same places."""

    tp_rank: int = 0
    tp_size: int = 1
    pp_rank: int = 0
    pp_size: int = 1
    cp_rank: int = 0
    cp_size: int = 1
    cp_within_tp: bool = True  # Whether tp_rank counts through the CP ranks as well, as it does without DP attention.

    @property
    def leads(self) -> bool:
        return self.tp_rank == self.pp_rank == self.cp_rank == 0

    @property
    def copies(self) -> int:
        """How many ranks with this CP rank hold the same bytes of a replicated pool. It is attention's TP size."""
        return self.tp_size // self.cp_size if self.cp_within_tp else self.tp_size

    def without_cp(self) -> "Rank":
        """The rank of a server with no CP that holds the same heads."""
        return Rank(self.tp_rank % self.copies, self.copies, self.pp_rank, self.pp_size)

    def among_shards(self, holder: "Rank", replicated: bool) -> tuple[int, int]:
        """This rank's shard of the main KV and their number. A rank that only repeats another's gets one past the last.

        `holder` is this rank, or the same without CP if CP ranks hold the same bytes.
        """
        (part,) = holder.parts("", "", is_anchor=True, replicated=replicated)
        repeats = (replicated and self.tp_rank % self.copies > 0) or holder.cp_rank != self.cp_rank
        return part.shards if repeats else part.shard, part.shards

    def parts(self, pool: str, shape: str, *, is_anchor: bool, replicated: bool, head_slices: int = 1) -> list[Part]:
        """This rank's parts of a pool, one for each slice of its heads. The anchor is the pool of the main KV."""
        if replicated:
            shard, shards = self.cp_rank, self.cp_size
        elif self.cp_within_tp:
            shard, shards = self.tp_rank, self.tp_size
        else:
            shard, shards = self.cp_rank * self.tp_size + self.tp_rank, self.cp_size * self.tp_size
        if is_anchor:
            shard, shards = self.pp_rank * shards + shard, self.pp_size * shards
        elif self.pp_size > 1:
            # Another stage may have no layer of this kind, so a stage's side pool has no siblings there.
            pool = f"{pool} of stage {self.pp_rank}"
        return [Part(pool, shard * head_slices + i, shards * head_slices, shape) for i in range(head_slices)]
