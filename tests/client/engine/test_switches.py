"""The rules, with a made-up engine. tests/client/sglang/pools/test_identity.py tries SGLang's own."""

import pytest

from kvstore_client.engine.switches import Switches

RULES = """
matter:
  always:
    format: {unused: [same]}
    kernel: {only: [lossy], if_given: true}
    draft_dtype: {follows: dtype}
    loader.scales: {known_by: content}
  with_draft:
    draft_layers: {}
covered: dtype
rounding: backend
neutral: port
"""
DEFAULTS = {"format": "usual", "port": 1, "brand_new": lambda: 0}
FACTS = {"always": True, "with_draft": False, "deterministic": False, "dtype": "bf16"}


def traits(values, is_given=True, **facts):
    switches = Switches(RULES, values.get, lambda name: is_given)
    return switches.traits(DEFAULTS, switches.read_files(), FACTS | facts)


@pytest.mark.parametrize(
    "values",
    [{"format": "usual"}, {"format": "same"}, {"kernel": "exact"}, {"draft_dtype": "bf16"}, {"port": 2}],
    ids=str,
)
def test_a_switch_that_changes_no_byte_adds_no_trait(values):
    assert traits(values) == {}


def test_a_switch_counts_only_under_its_condition():
    values = {"draft_layers": 2, "backend": "other"}
    assert traits(values) == {}
    assert traits(values, with_draft=True) == {"draft_layers": "2"}
    assert traits(values, deterministic=True) == {"backend": "other"}


def test_some_values_count_only_if_the_operator_gave_them():
    assert traits({"kernel": "lossy"}) == {"kernel": "lossy"}
    assert traits({"kernel": "lossy"}, is_given=False) == {}


def test_a_file_is_known_by_its_content_and_a_long_value_by_its_digest(tmp_path):
    (tmp_path / "scales").write_text("1")
    values = {"loader": f'{{"scales": "{tmp_path}/scales"}}', "format": "x" * 65}
    assert traits(values) == {"loader.scales": "cf0446f85d519249", "format": "9537c5fdf120482f"}


def test_a_switch_that_the_rules_lack_is_reported_only_when_it_is_used():
    assert Switches(RULES, {"brand_new": 0, "port": 2}.get, bool).unclassified(DEFAULTS) == []
    assert Switches(RULES, {"brand_new": 1}.get, bool).unclassified(DEFAULTS) == ["brand_new"]
