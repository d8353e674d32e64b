"""A real etcd on loopback, of one member or several, with or without TLS, client certificates and a login."""

import base64
import contextlib
import json
import shutil
import ssl
import subprocess
import urllib.request

from tests.support import needs, wait_until

PASSWORD = "an etcd pässword"
_PREFIX = "/kvstore/kvstore/"


def needs_etcd():
    needs(shutil.which("etcd"), "install etcd: apt-get install etcd-server")


def make_certificate(folder, name, subject, signer=None):
    """Writes NAME.pem and NAME.key. Without a signer, it is an authority."""
    needs(shutil.which("openssl"), "install openssl: apt-get install openssl")
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", subject, "-out", f"{name}.pem", "-keyout", f"{name}.key"]
    if signer:
        command += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key", "-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"etcd_cert_file": folder / f"{name}.pem", "etcd_key_file": folder / f"{name}.key"}


class EtcdCluster:
    """`settings` are what a service needs to use it."""

    def __init__(self, cluster, members=1, is_secure=False, flags=()):
        needs_etcd()
        self._folder = folder = cluster.folder
        scheme, context, self._headers = "https" if is_secure else "http", None, {}
        self.urls = [f"{scheme}://127.0.0.1:{cluster.reserve_port()}" for _ in range(members)]
        self.settings = {"ha_enable": True, "etcd_url": ",".join(self.urls)}
        if is_secure:
            make_certificate(folder, "ca", "/CN=authority")
            make_certificate(folder, "member", "/CN=member", "ca")
            self.settings |= make_certificate(folder, "client", "/O=kvstore", "ca")
            self.settings["etcd_ca_file"] = folder / "ca.pem"
            flags = [*flags, "--client-cert-auth", f"--trusted-ca-file={folder}/ca.pem", "--bcrypt-cost=4"]
            flags += [f"--cert-file={folder}/member.pem", f"--key-file={folder}/member.key"]
            context = ssl.create_default_context(cafile=folder / "ca.pem")
            context.load_cert_chain(folder / "client.pem", folder / "client.key")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        self._opener = urllib.request.build_opener(*handlers)

        peers = {f"etcd{at}": f"http://127.0.0.1:{cluster.reserve_port()}" for at in range(members)}
        flags = [*flags, "--initial-cluster=" + ",".join(map("=".join, peers.items()))]
        self.members = []
        for (name, peer_url), url in zip(peers.items(), self.urls):
            own = [f"--name={name}", f"--data-dir={folder}/{name}"]
            own += [f"--{flag}-urls={url}" for flag in ("listen-client", "advertise-client")]
            own += [f"--{flag}-urls={peer_url}" for flag in ("listen-peer", "initial-advertise-peer")]
            self.members.append(cluster.spawn(["etcd", *own, *flags]))
        if is_secure:
            self._require_login()

    def call(self, route, url=None, **request):
        sent = urllib.request.Request(f"{url or self.urls[0]}/v3/{route}", json.dumps(request).encode(), self._headers)
        with self._opener.open(sent, timeout=10) as reply:
            return json.load(reply)

    def leader(self):
        """The member that leads etcd itself."""

        def find():
            for member, url in zip(self.members, self.urls):
                with contextlib.suppress(OSError):
                    status = member.popen.poll() is None and self.call("maintenance/status", url)
                    if status and status.get("leader") == status["header"]["member_id"]:
                        return member

        return wait_until(find)

    def get(self, name):
        return self.call("kv/range", key=_text(_PREFIX + name)).get("kvs", [None])[0]

    def put(self, name, value):
        self.call("kv/put", key=_text(_PREFIX + name), value=_text(value))

    def revoke_the_leaders_lease(self):
        self.call("lease/revoke", ID=self.get("leader")["lease"])

    def restart_empty(self):
        for at, member in enumerate(self.members):
            member.kill()
            shutil.rmtree(self._folder / f"etcd{at}")
        for member in self.members:
            member.spawn()

    def _require_login(self):
        """The service's user may use its own keys and no others."""
        self.leader()
        keys = {"permType": "READWRITE", "key": _text(_PREFIX), "range_end": _text(_PREFIX[:-1] + "0")}
        for name in ("root", "kvstore"):
            self.call("auth/user/add", name=name, password=PASSWORD)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        self.call("auth/role/grant", name="kvstore", perm=keys)
        self.call("auth/enable")
        (self._folder / "password").write_text(PASSWORD + "\n")
        self.settings |= {"etcd_user": "kvstore", "etcd_password_file": self._folder / "password"}


def start_services(cluster, etcd, *dram_sizes, count=2):
    """Returns the services. The first leads."""
    urls = [cluster.url, *(f"tcp://127.0.0.1:{cluster.reserve_port()}" for _ in range(count - 1))]
    cluster.url = ",".join(urls)
    services = [cluster.daemon("meta", listen_url=url, **etcd.settings) for url in urls]
    services[0].start()
    wait_until(lambda: "leading, in term" in services[0].log())
    for standby in services[1:]:
        standby.spawn()
    for size in dram_sizes:
        cluster.add_node(size)
    wait_until(lambda: all(" leads" in standby.log() for standby in services[1:]))
    return services


def _text(key):
    return base64.b64encode(key.encode()).decode()
