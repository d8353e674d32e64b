"""Calls to a real etcd that has TLS, client certificates and a login, and what is said when a setting is wrong."""

import json
import time

import pytest

from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.ha.etcd import LEADER, Etcd
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.etcd import PASSWORD, EtcdCluster, make_certificate, needs_etcd

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def secure():
    with Cluster() as cluster:
        yield EtcdCluster(cluster, is_secure=True, flags=["--auth-token-ttl=1"])


def connect(etcd, **changes):
    return Etcd(MetaSettings(**etcd.settings | changes))


def test_a_token_that_has_expired_is_replaced(secure):
    etcd = connect(secure)
    lease = etcd.grant(60)
    assert etcd.put_in_term(0, LEADER, b"us", lease)
    time.sleep(3)
    assert etcd.renew(lease) and etcd.get(LEADER).value == b"us"
    etcd.revoke(lease)
    assert not etcd.renew(lease) and etcd.get(LEADER) is None


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"etcd_ca_file": None}, "not trusted .* Set etcd_ca_file"),
        ({"etcd_cert_file": None, "etcd_key_file": None}, "etcd_cert_file"),
        ({"etcd_user": None, "etcd_password_file": None}, "requires a login. Set etcd_user"),
        ({"etcd_password": f"not {PASSWORD}", "etcd_password_file": None}, "refuses the login of 'kvstore'"),
        ({"cluster_name": "other"}, "readwrite on the prefix /kvstore/other/"),
    ],
)
def test_a_wrong_setting_is_named(secure, changes, advice):
    with pytest.raises(KVStoreError, match=advice) as caught:
        connect(secure, **changes).get(LEADER)
    assert PASSWORD not in str(caught.value)


def test_plain_http_to_an_etcd_with_tls_is_told_of_https(secure):
    with pytest.raises(KVStoreError, match="https://"):
        Etcd(MetaSettings(etcd_url=secure.urls[0].replace("https", "http"))).get(LEADER)


def test_a_certificate_with_a_common_name_is_explained(secure):
    named = make_certificate(secure.settings["etcd_ca_file"].parent, "named", "/CN=kvstore", "ca")
    with pytest.raises(RefusedError, match="common name"):
        connect(secure, **named).get(LEADER)


def test_a_login_can_be_set_before_etcd_asks_for_one(cluster):
    etcd = EtcdCluster(cluster)
    etcd.leader()
    assert connect(etcd, etcd_user="kvstore", etcd_password=PASSWORD).get(LEADER) is None


def test_the_service_says_how_to_turn_the_json_gateway_on(cluster):
    url, peer = (f"http://127.0.0.1:{cluster.reserve_port()}" for _ in range(2))
    config = {"data-dir": str(cluster.folder / "etcd"), "name": "one", "initial-cluster": f"one={peer}"}
    config |= {"listen-client-urls": url, "advertise-client-urls": url, "enable-grpc-gateway": False}
    config |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
    (cluster.folder / "etcd.yaml").write_text(json.dumps(config))
    needs_etcd()
    cluster.spawn(["etcd", "--config-file", cluster.folder / "etcd.yaml"])
    service = cluster.daemon("meta", ha_enable=True, etcd_url=url).start()
    wait_until(lambda: "JSON gateway is off" in service.log())
    assert "enable-grpc-gateway: true" in service.log()
