from kvstore_proto.host.siblings import pools_to_come_bytes
from kvstore_proto.settings.sizes import GIB, KIB


def write_process(proc, pid, held_bytes, name="sglang::schedul", parent=1):
    (proc / str(pid)).mkdir()
    (proc / str(pid) / "status").write_text(f"Name:\t{name}\nPPid:\t{parent}\nRssAnon:\t{held_bytes // KIB:>8} kB\n")


def test_a_rank_lacks_as_much_as_it_is_smaller_and_one_not_started_lacks_a_whole_pool(tmp_path):
    for pid, held_gib in {10: 12, 11: 13, 12: 9, 13: 1}.items():
        write_process(tmp_path, pid, held_gib * GIB)
    write_process(tmp_path, 20, 12 * GIB, name="tokenizer")
    write_process(tmp_path, 21, 12 * GIB, parent=2)
    (tmp_path / "self").symlink_to("10")
    assert pools_to_come_bytes(5, 10 * GIB, tmp_path) == (0 + 3 + 10 + 10) * GIB


def test_without_proc_every_other_pool_counts_in_full(tmp_path):
    assert pools_to_come_bytes(4, GIB, tmp_path) == 3 * GIB
