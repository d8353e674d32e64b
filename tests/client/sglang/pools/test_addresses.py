"""SGLang's real pools, with a slip put into the addresses that they give."""

import pytest

from kvstore_proto.errors import SettingsError
from tests.support.pages import chain

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(300)]


def slipping(pools, slip):
    """`slip` takes a piece's offset in the pool's buffer and its size, and returns others."""
    pool = pools["kv"]
    locate, base = pool.get_page_buffer_meta, pool.kv_buffer.data_ptr()

    def slipped(slots):
        moved = [slip(address - base, size) for address, size in zip(*locate(slots))]
        return [base + offset for offset, _ in moved], [size for _, size in moved]

    pool.get_page_buffer_meta = slipped
    return pools


SLIPS = {
    "pages overlap": lambda offset, size: (offset // 2, size),
    "run past its end": lambda offset, size: (offset + 16, size),
    "they cover": lambda offset, size: (offset, size // 2),
    "outside the pool": lambda offset, size: (offset - (1 << 40), size),
}


@pytest.mark.parametrize("layout", ["layer_first", "page_first"])
@pytest.mark.parametrize("problem", SLIPS)
def test_wrong_addresses_are_refused_with_what_is_wrong(rig, attach, layout, problem):
    with pytest.raises(SettingsError, match=f"'kv' pool .* {layout} layout.*{problem}.*another --hicache-mem-layout"):
        attach(slipping(rig.mla(layout), SLIPS[problem]))


def test_layers_that_share_their_addresses_are_refused(rig, attach):
    pools = rig.mla("layer_first")
    layer_bytes = pools["kv"].kv_buffer[0].nbytes
    with pytest.raises(SettingsError, match="pages overlap"):
        attach(slipping(pools, lambda offset, size: (offset % layer_bytes, size)))


def check_a_read_changes_one_page_whole(rig, calls, attach, make):
    source, target = make(), make()
    for pools in (source, target):
        rig.fill_random(pools["kv"])
    expected = [[rig.as_bytes(page) for page in tensor] for tensor in rig.tensors(target["kv"])]
    for pages, tensor in zip(expected, rig.tensors(source["kv"])):
        pages[6] = rig.as_bytes(tensor[5])
    assert all(calls.write(attach(source), chain("k", 1), pages=[5]))
    assert all(calls.read(attach(target), chain("k", 1), pages=[6]))
    assert [[rig.as_bytes(page) for page in tensor] for tensor in rig.tensors(target["kv"])] == expected


@pytest.mark.parametrize("problem", ["pages overlap", "run past its end", "they cover"])
def test_wrong_addresses_are_worked_out_again_where_a_page_is_a_row(rig, calls, attach, problem):
    check_a_read_changes_one_page_whole(
        rig, calls, attach, lambda: slipping(rig.mla("page_first_direct"), SLIPS[problem])
    )


def test_ascends_fp8_latent_with_bf16_rope(rig, calls, attach):
    """SGLang addresses the RoPE with the latent's item size."""
    check_a_read_changes_one_page_whole(
        rig, calls, attach, lambda: rig.mla_kv_split("page_first_kv_split", fp8_latent=True)
    )


def test_the_two_spare_pages_of_an_indexer_at_page_size_1_are_no_fault(rig, calls, attach):
    assert all(calls.write(attach(rig.dsa(page_size=1)), chain("k", 3), "indexer"))
