import pytest

from kvstore_cli.common.options import cluster_settings
from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import BackendSettings, KeeperSettings, MetaSettings, NodeSettings, load
from kvstore_proto.settings.sizes import GIB

COMMON = """\
## 集群
ock.mmc.meta_service_url = tcp://127.0.0.1:5123
ock.mmc.log_level=warn

ock.mmc.tls.enable = false
ock.mmc.tls.ca.path = /certs/ca.pem
ock.mmc.tls.decrypter.path =
"""
META = f"""{COMMON}
ock.mmc.meta_service.config_store_url = tcp://127.0.0.1:6123
ock.mmc.meta_service.metrics_url = 127.0.0.1:8123
ock.mmc.meta.ha.enable = false
ock.mmc.evict_threshold_high = 75
ock.mmc.evict_threshold_low = 65
ock.mmc.key.of.a.later.release = 1
"""
LOCAL = f"""{COMMON}
ock.mmc.local_service.world_size = 256
ock.mmc.local_service.protocol = host_tcp
ock.mmc.local_service.dram.size = 2.5GB  # for each rank
ock.mmc.local_service.max.dram.size = 1TB
ock.mmc.local_service.hbm.size = 0GB
ock.mmc.local_service.storage.enabled = false
ubsio.disk.path = /dev/a:/dev/b
ubsio.mem.size_in_gb = 4
"""
IGNORED = "these MemCache settings have no meaning here, and are ignored: "


@pytest.fixture
def conf(tmp_path):
    def write(text, name="mmc.conf"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_the_services_file_is_read_with_one_note_for_the_rest(conf, caplog):
    loaded = load(MetaSettings, path := conf(META))
    assert (loaded.listen_address.port, loaded.metrics_address.port, loaded.log_level) == (5123, 8123, "warning")
    assert (loaded.evict_threshold_high, loaded.evict_threshold_low, loaded.ha_enable) == (75, 65, False)
    assert caplog.messages == [f"{path}: {IGNORED}tls.*, meta_service.config_store_url, key.of.a.later.release"]


@pytest.mark.parametrize("model", [NodeSettings, KeeperSettings, BackendSettings])
def test_the_local_file_is_read_by_all_that_donate(conf, caplog, model):
    loaded = load(model, conf(LOCAL))
    assert (loaded.meta_service_url, loaded.dram_size) == ("tcp://127.0.0.1:5123", 2.5 * GIB)
    assert loaded.world_size is None  # Otherwise stats would report 256 ranks as expected.
    [note] = caplog.messages
    assert "local_service.world_size, local_service.max.dram.size" in note and note.endswith("ubsio.*")


def test_an_engine_takes_the_local_file_from_sglangs_variable(conf, monkeypatch):
    monkeypatch.setenv("SGLANG_HICACHE_MEMCACHE_CONFIG_PATH", str(conf(LOCAL.replace("2.5GB", "0GB"))))
    loaded = load(BackendSettings)
    assert (loaded.protocol, loaded.dram_size) == ("host_tcp", None)


@pytest.mark.parametrize("text", [META, LOCAL], ids=["meta", "local"])
def test_the_command_takes_its_address_from_either_file_without_a_note(conf, caplog, text):
    assert cluster_settings(None, conf(text), None).meta_service_url == "tcp://127.0.0.1:5123"
    assert not caplog.messages


def test_a_node_does_not_take_the_services_metrics_port(conf):
    assert load(NodeSettings, conf(META)).metrics_url is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.conf", 'ock.mmc.local_service.dram.size = "2GB" # quoted'),
        ("a.toml", "ock.mmc.local_service.dram.size = '2GB'"),
        ("a", "; old\r\n\tock.mmc.local_service.dram.size\t=\t2g\r\n"),
        ("a.yaml", "ock.mmc.local_service.dram.size: 2GB\nock.mmc.tls.enable: false"),
        ("a.json", '/* It was:\nock.mmc.local_service.dram.size = 1GB\n*/ {"dram_size": "2GB"}'),
        ("a.json", '{"ock.mmc.local_service.dram.size": "2GB", "ock.mmc.tls.enable": false}'),
    ],
)
def test_the_keys_are_read_in_any_form(conf, name, text):
    assert load(NodeSettings, conf(text, name)).dram_size == 2 * GIB


def test_our_own_settings_can_be_added(conf, tmp_path):
    loaded = load(NodeSettings, conf(LOCAL + "token = a#b=c\ndisk_dir = x, y\ndisk_size = 1TB\nworld_size = 8"))
    assert (loaded.secret(), loaded.disk_dir, loaded.world_size) == (b"a#b=c", [tmp_path / "x", tmp_path / "y"], 8)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tls.enable = true", "encrypts no traffic.* set ock.mmc.tls.enable to false"),
        ("config_store.tls.enable = 1", "encrypts no traffic"),
        ("local_service.hcom.tls.enable = TRUE", "encrypts no traffic"),
        ("local_service.dram.sise = 1GB", r"did you mean ock.mmc.local_service.dram.size\?"),
        ("meta_servce_url = tcp://h:1", r"did you mean ock.mmc.meta_service_url\?"),
        ("log_level = info\nock.mmc.log_level = debug", "set twice"),
        ("log_level = info\nlog_level = debug", "set twice"),
        ("log_level = info\ntoken: hunter2", "line 3: expected KEY = VALUE"),
        ("log_level = info\ntoken = \u201chunter2\u201d", "line 3: has curly quotes"),
    ],
)
def test_what_cannot_be_honoured_is_refused(conf, line, message):
    with pytest.raises(SettingsError, match=f"mmc.conf.*{message}") as refusal:
        load(NodeSettings, conf(f"ock.mmc.log_path = .\nock.mmc.{line}"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "line", "advice", "answer"),
    [
        (NodeSettings, "local_service.storage.enabled = true", "disk_dir", "disk_dir = x\ndisk_size = 1TB"),
        (NodeSettings, "local_service.hbm.size = 10GB", "only host memory", None),
        (MetaSettings, "meta.ha.enable = true", "through etcd", "etcd_url = http://127.0.0.1:1"),
    ],
)
def test_a_feature_that_works_otherwise_here_gets_a_warning_of_its_own(conf, caplog, model, line, advice, answer):
    load(model, conf(f"ock.mmc.{line}"))
    assert advice in caplog.messages[0]
    if answer:
        caplog.clear()
        load(model, conf(f"ock.mmc.{line}\n{answer}"))
        assert advice not in caplog.text
