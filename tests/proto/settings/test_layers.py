import json
from pathlib import Path

import pytest

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import Address, BackendSettings, MetaSettings, NodeSettings, load
from kvstore_proto.settings.sizes import GIB
from kvstore_proto.settings.values import Percent
from tests.support import CHECKOUT

CONFIGS = CHECKOUT / "configs"
EXAMPLES = sorted(path for path in CONFIGS.iterdir() if path.name.startswith(("meta", "node", "sglang")))

MEMCACHE_EXTRA_CONFIG = {
    "meta_service_url": "tcp://127.0.0.1:5007",
    "config_store_url": "tcp://127.0.0.1:6007",
    "log_level": "info",
    "world_size": 8,
    "protocol": "device_sdma",
    "dram_size": "1GB",
}


@pytest.fixture
def file(tmp_path):
    def write(**settings):
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        return tmp_path / "settings.json"

    return write


def test_the_environment_beats_the_file_and_overrides_beat_both(file, monkeypatch):
    monkeypatch.setenv("KVSTORE_DRAM_SIZE", "2GB")
    monkeypatch.setenv("KVSTORE_NODE_NAME", "variable")
    monkeypatch.setenv("KVSTORE_PIN", "")
    path = file(dram_size="3GB", node_name="file", pin="off")
    loaded = load(NodeSettings, path, {"node_name": "flag", "dram_size": None})
    assert (loaded.pin, loaded.dram_size, loaded.node_name) == ("off", 2 * GIB, "flag")


@pytest.mark.parametrize(
    ("written", "size"),
    [
        *((text, 4 * GIB) for text in ["4gb", "4GiB", 4 * GIB, str(4 * GIB)]),
        ("2.5G", 5 * GIB // 2),
        ("12.5 %", Percent(12.5)),
        ("AUTO", "auto"),
    ],
)
def test_a_size_is_honoured_however_it_is_written(file, written, size):
    assert load(NodeSettings, file(dram_size=written)).dram_size == size


@pytest.mark.parametrize("written", [4, 2.5, 0, -1, "4 gigs", "0%", "120%", "all", True, ["4GB"]])
def test_a_doubtful_size_is_refused_by_name(file, written):
    with pytest.raises(SettingsError, match=r"settings\.json: dram_size: "):
        load(NodeSettings, file(dram_size=written))


@pytest.mark.parametrize("model", [NodeSettings, BackendSettings])
@pytest.mark.parametrize("key", ["dram_sise", "dramsize", "dram", "ram_size", "global_segment_size"])
def test_a_misspelt_size_key_is_refused_with_the_right_one(model, key):
    with pytest.raises(SettingsError, match=f"'{key}' is not a setting; .* dram_size"):
        load(model, overrides={key: "4GB"})


def test_a_variable_is_named_when_bad_and_reported_when_misspelt(monkeypatch, caplog):
    for name in ["KVSTORE_DRAM_SISE", "KVSTORE_META_SERVICE_PORT", "KVSTORE_META_SERVICE_HOST", "KVSTORE_STATE_DIR"]:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("KVSTORE_PIN", "requierd")
    with pytest.raises(SettingsError, match=r"KVSTORE_PIN: .*did you mean required\?"):
        load(NodeSettings)
    assert caplog.messages == ["'KVSTORE_DRAM_SISE' is ignored, as it names no setting; did you mean DRAM_SIZE?"]


def test_memcache_extra_config_works_with_one_line_for_each_meaningless_key(caplog):
    sglang = {"backend_name": "kvstore", "interface_v1": 1, "prefetch_threshold": 64, "tp_lcm_size": 8}
    others = {"device_id": {"0": 4}, "metrics_url": "http://127.0.0.1:8007"}
    loaded = load(BackendSettings, overrides=MEMCACHE_EXTRA_CONFIG | sglang | others)
    assert (loaded.meta_addresses, loaded.dram_size, loaded.world_size) == ([("127.0.0.1", 5007)], GIB, 8)
    assert [line.split()[0] for line in caplog.messages] == ["config_store_url", "device_id", "metrics_url"]


def test_the_memcache_file_lies_beneath_the_extra_config(file, monkeypatch):
    monkeypatch.setenv("SGLANG_HICACHE_MEMCACHE_CONFIG_PATH", str(file(**MEMCACHE_EXTRA_CONFIG)))
    loaded = load(BackendSettings, overrides={"dram_size": "0GB"})
    assert (loaded.world_size, loaded.dram_size) == (8, None)
    assert load(NodeSettings).world_size is None


@pytest.mark.parametrize(
    ("given", "thresholds"),
    [
        ({}, (99.5, 98.5)),
        ({"high": 90, "low": "80%"}, (90, 80)),
        ({"high": 90}, (90, 89)),
        ({"low": 99.9}, (100, 99.9)),
    ],
)
def test_a_threshold_left_out_follows_the_other(given, thresholds):
    loaded = load(MetaSettings, overrides={f"evict_threshold_{key}": value for key, value in given.items()})
    assert (loaded.evict_threshold_high, loaded.evict_threshold_low) == thresholds


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (MetaSettings, {"evict_threshold_high": 80, "evict_threshold_low": 90}, "is above evict_threshold_high"),
        (MetaSettings, {"memory_limit": "100MB"}, "make it 168MB or more"),
        (MetaSettings, {"evict_threshold_high": 0.9}, "write 90"),
        (MetaSettings, {"meta_service_url": "a:1, b:1"}, "set listen_url"),
        (MetaSettings, {"namespace_quotas": "100GB"}, "sizes by label"),
        (MetaSettings, {"world_size": True}, "not a number"),
        (NodeSettings, {"advertise_url": "0.0.0.0"}, "names no host"),
        (NodeSettings, {"socket_mode": "060"}, "octal mode"),
        (NodeSettings, {"node_name": "a\x1b[2J"}, "printable"),
        (NodeSettings, {"token": "a", "token_file": "b"}, "keep one"),
        (BackendSettings, {"weights_tag": 1.10}, "put it in quotes"),
        (BackendSettings, {"lookup_timeout_s": "nan"}, "lookup_timeout_s"),
    ],
)
def test_settings_that_make_no_sense_are_refused_with_their_file(file, model, settings, message):
    with pytest.raises(SettingsError, match=rf"settings\.json: .*{message}"):
        load(model, file(**settings))


@pytest.mark.parametrize("mode", [640, "640", "0640", "0o640", 0o640])
def test_a_socket_mode_is_octal_in_every_format(mode):
    assert NodeSettings(socket_mode=mode).socket_mode == 0o640


def test_paths_in_a_file_are_relative_to_it_and_state_has_a_folder_for_each_port(file, tmp_path, monkeypatch):
    assert load(MetaSettings, file(state_dir="state")).state_dir == tmp_path / "state"
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert load(MetaSettings, file(meta_service_url="h:5007")).state_dir == Path("/state/kvstore/5007")


def test_metrics_can_be_turned_off_from_any_layer(file):
    assert load(MetaSettings, file(metrics_url=None)).metrics_address is None
    assert load(MetaSettings, overrides={"metrics_url": "none"}).metrics_address is None


def test_the_later_of_token_and_token_file_wins(file, tmp_path, monkeypatch):
    path = file(token_file="token")
    with pytest.raises(SettingsError, match="cannot read token_file"):
        load(NodeSettings, path).secret()
    (tmp_path / "token").write_text("\n")
    with pytest.raises(SettingsError, match="must hold"):
        load(NodeSettings, path).secret()
    (tmp_path / "token").write_text("from-file\r\n", encoding="utf-8-sig")
    assert load(NodeSettings, path).secret() == b"from-file"
    monkeypatch.setenv("KVSTORE_TOKEN", "from-variable")
    assert load(NodeSettings, path).secret() == b"from-variable"
    assert "from-variable" not in repr(load(NodeSettings, path))


def test_listening_beyond_loopback_takes_a_token_or_a_choice():
    beyond = Address("10.0.0.1", 5000)
    with pytest.raises(SettingsError, match=r'^[^\n]*KVSTORE_TOKEN.*"auth": "off"[^\n]*$'):
        NodeSettings().require_auth(beyond)
    NodeSettings().require_auth(Address("127.0.0.1", 5000))
    NodeSettings(token="secret").require_auth(beyond)
    NodeSettings(auth="off").require_auth(beyond)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads_without_a_warning(path, caplog):
    model = {"meta": MetaSettings, "node": NodeSettings, "sglang": BackendSettings}[path.stem.split("-")[0]]
    assert "meta_service_url" in load(model, path).model_fields_set
    assert caplog.messages == []
