import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import NodeSettings, load

EXPECTED = NodeSettings(meta_service_url="tcp://h:1", dram_size="2GB", pin="off")
CLEAN = {
    "json": '{\n // 节点设置\n "meta_service_url": "tcp://h:1", /* "x */\n "dram_size": "2GB", #\n "pin": "off",\n}\n',
    "yaml": "# 节点设置\nmeta_service_url: tcp://h:1\ndram_size: 2GB\npin: off\n",
    "toml": '# 节点设置\nmeta_service_url = "tcp://h:1"\ndram_size = "2GB"\npin = "off"\n',
}
SAVES = {
    **{name: lambda text, name=name: text.encode(name) for name in ["utf-8-sig", "utf-16", "utf-32", "gbk", "utf-8"]},
    "utf-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "code fence": lambda text: f"```text\n{text}```\n".encode(),
    "other spellings": lambda text: text.replace("dram_size", "dramSize").replace("_service_", "-Service-").encode(),
    "full-width": lambda text: text.replace("2GB", "\uff12\uff27\uff22").replace("h:1", "h\uff1a1").encode(),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("kind", CLEAN)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, kind, save):
    for name in (f"node.{kind}", "node.conf"):
        (tmp_path / name).write_bytes(SAVES[save](CLEAN[kind]))
        assert load(NodeSettings, tmp_path / name).model_dump() == EXPECTED.model_dump()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'/* a\nb */ {\n"pin": "off"\n"token": "hunter2"}', "line 4: .*comma is missing"),
        ("a.json", b'{"token": hunter2}', "line 1: .*double quotes"),
        ("a.json", '{\n\u201ctoken\u201d: "hunter2"}'.encode(), "line 2: .*curly quotes"),
        ("a.json", '{"pin": "off"\uff0c "token": "hunter2"}'.encode(), "full-width comma"),
        ("a.json", b'{"token": "hunter2",', "ends before its closing brace"),
        ("a.json", b'{"token": "hunter2", "token": "b"}', "'token' is set twice"),
        ("a.json", b'{"dram_size": "1GB", "DRAM_SIZE": "2GB"}', "dram_size is set twice"),
        ("a.json", b'{"token": "hunter2\xe9"}', "'token' has characters that are not UTF-8"),
        ("a.json", b'{"world_size": NaN}', "world_size: nan should be a finite number"),
        ("a.json", b'["hunter2"]', "must hold settings by name"),
        ("a.json", b" \n", "is empty"),
        ("a.json", b"\x7fELF\x02\x01\x01\0\0\0", "is not text"),
        pytest.param("a.json", b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("a.json", b" " * 2_000_000, "too large", id="large"),
        ("a.toml", b'token = "hunter2"\ndram_size = 4GB\n', "line 2: .*take quotes"),
        ("a.toml", b'[node]\ndram_size = "4GB"\n', "'node' is not a setting; move the settings under it"),
        ("a.yaml", b"pin: off\ntoken: *hunter2\n", "line 2: not valid YAML"),
        ("a.yaml", b"pin: off\ntoken: @hunter2\n", "line 2: not valid YAML"),
        ("a.yaml", b"pin: off\ndram_size:4GB\nauth: off\n", "line 2: .*expected ':'"),
        ("a.yaml", b"pin: off\npin: auto\n", "'pin' is set twice"),
        ("a.yaml", b"pin: off\n---\nauth: off\n", "several YAML documents"),
        ("a.yaml", b"pin: &a [*a]\n", "nested too deeply"),
        ("a.yaml", b"dram_size:\n", "dram_size: has no value"),
        ("a.yaml", "node_name: \u201ca\u201d\n".encode(), "line 1: has curly quotes"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_the_place_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SettingsError, match=f"{name}.*{message}") as refusal:
        load(NodeSettings, tmp_path / name)
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_what_looks_like_a_comment_or_a_number_inside_a_value_is_kept(tmp_path):
    (tmp_path / "a.json").write_text('{"node_name": "a//b /* c */ \\" #d,}"}')
    assert load(NodeSettings, tmp_path / "a.json").node_name == 'a//b /* c */ " #d,}'
    (tmp_path / "a.yaml").write_text("node_name: 1.10\ntoken: 0123")
    loaded = load(NodeSettings, tmp_path / "a.yaml")
    assert (loaded.node_name, loaded.secret()) == ("1.10", b"0123")


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(kind=st.sampled_from(list(CLEAN)), at=st.integers(0, 120), cut=st.integers(0, 9), noise=st.binary(max_size=3))
def test_a_damaged_file_loads_or_is_refused_in_one_line(tmp_path_factory, kind, at, cut, noise):
    path, clean = tmp_path_factory.getbasetemp() / f"damaged.{kind}", CLEAN[kind].encode()
    path.write_bytes(clean[:at] + noise + clean[at + cut :])
    try:
        assert isinstance(load(NodeSettings, path), NodeSettings)
    except SettingsError as refusal:
        assert str(refusal).startswith(str(path))
        assert str(refusal).isprintable()
