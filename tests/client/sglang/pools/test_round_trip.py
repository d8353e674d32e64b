"""SGLang's real host pools go through a real cluster into dirty buffers, byte for byte."""

import pytest

from tests.support.pages import chain

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(300)]

PAGE_MAJOR = ["page_first", "page_first_direct"]
ANY = ["layer_first", *PAGE_MAJOR, "page_unified"]
KV_SPLIT = ["page_first_kv_split", "layer_first_kv_split"]
LAYOUTS = {
    "mha": [*ANY, "page_head"],
    "mha_narrow_v": PAGE_MAJOR,
    "mxfp8": ["page_first"],
    "mla": ANY,
    "dsa": ANY,
    "swa": ANY,
    "mamba": PAGE_MAJOR,
    "kda": PAGE_MAJOR,
    "conv_only": PAGE_MAJOR,
    "mamba_extra": PAGE_MAJOR,
    "deepseek_v4": ANY,
    "mla_kv_split": KV_SPLIT,
    "dsa_kv_split": KV_SPLIT,
    "dsa_fp8_kv_split": KV_SPLIT,
    "k_only": ["layer_first", *PAGE_MAJOR],
    "qsa": ["layer_first", *PAGE_MAJOR],
    "nvfp4": PAGE_MAJOR,
    "modelslim_mxfp8": ["page_first_direct"],
}


def test_every_builder_is_listed(rig):
    assert LAYOUTS.keys() == rig.BUILDERS.keys()


@pytest.mark.parametrize(("kind", "layout"), [(kind, layout) for kind in LAYOUTS for layout in LAYOUTS[kind]])
def test_round_trip(rig, calls, attach, kind, layout):
    source, target = rig.BUILDERS[kind](layout), rig.BUILDERS[kind](layout)
    writer, reader = attach(source), attach(target, settings={"protocol": "tcp"})
    keys, written_from, read_into, bystander = chain("page", 3), [5, 0, 2], [1, 6, 3], 2
    for name in source:
        rig.fill_random(source[name])
        rig.fill_random(target[name])
        before = rig.page_bytes(target[name], bystander)
        assert calls.write(writer, keys, name, written_from) == [True] * 3
        assert calls.read(reader, keys, name, read_into) == [True] * 3
        for from_page, to_page in zip(written_from, read_into):
            assert rig.page_bytes(target[name], to_page) == rig.page_bytes(source[name], from_page)
        assert rig.page_bytes(target[name], bystander) == before
    probes = [calls.probe(name) for name in source if name != "kv"]
    assert reader.batch_exists_v2([*keys, "absent"], probes).kv_hit_pages == 3


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_pools_pages_are_all_of_its_bytes(rig, calls, attach, kind):
    """Independent of SGLang's own addresses, which the test above trusts and which can leave a buffer out."""
    source, target = (rig.BUILDERS[kind](LAYOUTS[kind][-1]) for _ in range(2))
    writer, reader = attach(source), attach(target)
    for name, pool in source.items():
        rig.fill_random(pool)
        keys = chain("page", pool.size // len(rig.slots(pool, 0)))
        assert all(calls.write(writer, keys, name)) and all(calls.read(reader, keys, name))
        for ours, theirs in zip(rig.tensors(pool), rig.tensors(target[name])):
            sent, arrived = rig.as_bytes(ours), rig.as_bytes(theirs).rstrip(b"\0")  # One pool has a spare page.
            assert sent.startswith(arrived) and len(arrived) > 0.9 * len(sent)
