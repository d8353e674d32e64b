"""The settings for an etcd with TLS and a login."""

import json
import subprocess

import pytest

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import Address, MetaSettings, load
from tests.support.etcd import make_certificate

TLS = {"ha_enable": True, "etcd_url": "https://127.0.0.1:2379"}


def test_https_is_for_etcd_alone():
    settings = load(MetaSettings, overrides={"etcd_url": "HTTPS://a:1, https://[::1]:2"})
    assert settings.etcd_addresses == [Address("a", 1), Address("::1", 2)]
    assert MetaSettings().etcd_tls() is None
    with pytest.raises(SettingsError, match="not supported"):
        load(MetaSettings, overrides={"meta_service_url": "https://a:1"})


def test_a_variable_replaces_the_password_file_and_is_never_printed(tmp_path, monkeypatch):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbffrom a file\r\n")
    (tmp_path / "meta.yaml").write_text("etcd_user: me\netcd_password_file: password\n")
    assert load(MetaSettings, tmp_path / "meta.yaml").etcd_secret() == "from a file"
    monkeypatch.setenv("KVSTORE_ETCD_PASSWORD", "hunter2")
    settings = load(MetaSettings, tmp_path / "meta.yaml")
    assert settings.etcd_secret() == "hunter2"
    assert "hunter2" not in repr(settings) + json.dumps(settings.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"etcd_url": "https://a:1,http://b:1"}, "all of them"),
        ({"etcd_url": "https://me:hunter2,x@a:1"}, "set etcd_user"),
        ({"etcd_user": "me"}, "has no password"),
        ({"etcd_password": "hunter2"}, "without etcd_user"),
        ({"etcd_user": "me", "etcd_password": ["hunter2"]}, "in quotes"),
        ({"etcd_user": "me", "etcd_password": "hunter2", "etcd_password_file": "file"}, "keep one"),
        ({"etcd_ca_file": "ca.pem"}, "https://"),
        (TLS | {"etcd_key_file": "key.pem"}, "without etcd_cert_file"),
        (TLS | {"etcd_user": "me", "etcd_password_file": "missing"}, "cannot read etcd_password_file"),
        (TLS | {"etcd_cert_file": "missing"}, "cannot read etcd_cert_file"),
        (TLS | {"etcd_ca_file": __file__}, "holds no certificate"),
    ],
)
def test_a_mistake_is_explained_without_the_password(given, advice):
    with pytest.raises(SettingsError, match=advice) as caught:
        load(MetaSettings, overrides=given).check()
    assert "hunter2" not in str(caught.value)


def test_a_key_that_cannot_be_used_is_found_before_the_start(tmp_path):
    one, other = (make_certificate(tmp_path, name, f"/CN={name}") for name in ("one", "other"))
    given = TLS | one | {"etcd_ca_file": one["etcd_cert_file"]}
    MetaSettings(**given).check()
    with pytest.raises(SettingsError, match="matching pair"):
        MetaSettings(**given | {"etcd_key_file": other["etcd_key_file"]}).check()
    lock = ["openssl", "pkey", "-in", "one.key", "-aes128", "-passout", "pass:secret", "-out", "locked.key"]
    subprocess.run(lock, cwd=tmp_path, check=True)
    with pytest.raises(SettingsError, match="has a passphrase"):
        MetaSettings(**given | {"etcd_key_file": tmp_path / "locked.key"}).check()
