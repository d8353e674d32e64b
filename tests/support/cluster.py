"""Real daemons on loopback, which a test can kill, freeze and restart."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil

from kvstore_cli.common import admin
from kvstore_client import Client
from kvstore_proto.errors import UnavailableError
from kvstore_proto.host.daemons import as_flags, daemon_command, ready_url
from kvstore_proto.settings import ClientSettings
from tests.support import CHECKOUT, needs, wait_until

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Process:
    """Its output goes to a file."""

    def __init__(self, command, log_path, env=None):
        self.command, self.log_path, self.env = command, log_path, env

    def spawn(self):
        self._log_start = self.log_path.stat().st_size if self.log_path.exists() else 0
        with self.log_path.open("a") as log:
            self.popen = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env)
        return self

    @property
    def pid(self):
        return self.popen.pid

    def log(self):
        """Since it was last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)
        tasks = Path(f"/proc/{self.pid}/task")
        wait_until(lambda: all(map(_stands_still, tasks.iterdir())))

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def rss_bytes(self):
        """Its own memory, without what it donates or maps."""
        memory = psutil.Process(self.pid).memory_info()
        return memory.rss - memory.shared


def _stands_still(task):
    try:
        return psutil.Process(int(task.name)).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


class Daemon(Process):
    def __init__(self, role, settings, log_path, prefix=(), env=None, program=None):
        super().__init__([*prefix, *(program or daemon_command(role)), *as_flags(settings)], log_path, env)
        self.settings = settings

    def start(self):
        return self.spawn().await_ready()

    def await_ready(self):
        wait_until(lambda: ready_url(self.log()) or self.popen.poll() is not None, timeout_s=120)
        self.url = ready_url(self.log())
        assert self.url, self.log()
        return self

    def restart(self):
        self.kill()
        return self.start()

    def http(self, route):
        """The status and the text."""
        return http_get(self.settings["metrics_url"] + route)


def http_get(url):
    try:
        with _NO_PROXY.open(url, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Cluster(contextlib.ExitStack):
    """Starts nothing until asked, and stops all that it started. `common` settings go to every role.

    With a `transfer_engine`, which is mooncake_tcp or rdma, nodes offer that. The NICs are those of tests/vm.
    """

    def __init__(self, transfer_engine=None, **common):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kvstore-test-")))
        self.common = common
        self._of_nodes = (
            {"protocol": transfer_engine, "device_name": "rxe0", "rdma_open_port": True} if transfer_engine else {}
        )
        self.url = f"tcp://127.0.0.1:{self.reserve_port()}"
        self.processes, self.nodes = [], []

    def reserve_port(self):
        """Held without listening, so that it refuses callers and stays ours while its daemon is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def start(self, *dram_sizes, **meta_settings):
        self.meta = self.daemon("meta", **meta_settings).spawn()
        nodes = [self.daemon("node", dram_size=size).spawn() for size in dram_sizes]
        for daemon in [self.meta, *nodes]:
            daemon.await_ready()
        self.await_nodes(nodes)
        return self

    def add_node(self, dram_size="16MB", **settings):
        node = self.daemon("node", dram_size=dram_size, **settings).start()
        self.await_nodes([node])
        return node

    def add_kept_node(self, dram_size):
        """With a keeper, in a socket folder of their own."""
        (folder := self.folder / f"sockets{len(self.nodes)}").mkdir()
        self.daemon("keeper", dram_size=dram_size, socket_dir=folder).spawn()
        return self.add_node(use_keeper=True, socket_dir=folder)

    def await_nodes(self, nodes):
        wait_until(lambda: all("registered with" in node.log() for node in nodes))

    def daemon(self, role, prefix=(), env=None, program=None, **settings):
        """Not yet started. `program` is a command to run in place of this checkout's daemon."""
        name = f"{role}{len(self.nodes) if role == 'node' else len(self.processes)}"
        defaults = {
            "meta": {"state_dir": self.folder / "state", "metrics_url": f"http://127.0.0.1:{self.reserve_port()}"},
            "keeper": {"socket_dir": self.folder / "sockets", "pin": "off"},
            "node": {
                "socket_dir": self.folder / "sockets",
                "node_name": name,
                "pin": "off",
                **self._of_nodes,
            },
        }[role]
        settings = {"meta_service_url": self.url, **defaults, **self.common, **settings}
        daemon = self.adopt(Daemon(role, settings, self.folder / f"{name}.log", prefix, env, program))
        if role == "node":
            self.nodes.append(daemon)
        return daemon

    def start_etcd(self):
        """Returns its URL."""
        needs(shutil.which("etcd"), "install etcd: apt-get install etcd-server")
        client_url, peer_url = (f"http://127.0.0.1:{self.reserve_port()}" for _ in range(2))
        flags = [f"--data-dir={self.folder}/etcd", f"--initial-cluster=default={peer_url}"]
        flags += [f"--{name}-urls={client_url}" for name in ("listen-client", "advertise-client")]
        flags += [f"--{name}-urls={peer_url}" for name in ("listen-peer", "initial-advertise-peer")]
        self.etcd = self.spawn(["etcd", *flags])
        return client_url

    def start_with_standby(self, *dram_sizes, **settings):
        """Returns the two services. The first leads."""
        client_url = self.start_etcd()
        urls = [self.url, f"tcp://127.0.0.1:{self.reserve_port()}"]
        self.url = ",".join(urls)
        services = [
            self.daemon("meta", ha_enable=True, etcd_url=client_url, listen_url=url, **settings) for url in urls
        ]
        services[0].start()
        wait_until(lambda: services[0].http("/ready")[0] == 200)
        services[1].start()
        for size in dram_sizes:
            self.add_node(size)
        return services

    def spawn(self, command, env=None):
        return self.adopt(Process(command, self.folder / f"process{len(self.processes)}.log", env)).spawn()

    def script(self, code, prefix=(), env=None):
        """Another process, in which `client` is a Client of this cluster and `pages` is tests.support.pages."""
        head = f"from tests.support import pages; from kvstore_client import Client; url = {self.url!r}\n"
        environment = {**os.environ, "PYTHONPATH": str(CHECKOUT), **(env or {})}
        return self.spawn([*prefix, sys.executable, "-u", "-c", head + code], environment)

    def run_script(self, code, **options):
        process = self.script(code, **options)
        assert process.popen.wait(120) == 0, process.log()
        return process.log()

    def client(self, namespace="test", **settings):
        return self.enter_context(Client(self.url, namespace, **self.client_settings(**settings)))

    def client_settings(self, **settings):
        if settings.get("protocol") in ("mooncake_tcp", "rdma") and self._of_nodes:
            # Mooncake is used only where a node's memory cannot be mapped.
            settings = {"socket_dir": self.folder / "hidden", "device_name": "rxe1", "rdma_open_port": True} | settings
        # A busy test machine must not turn a lookup into a miss, unless a test asks for the default.
        return {"lookup_timeout_s": 10, "attach_timeout_s": 30, **self.common, **settings}

    @property
    def settings(self):
        return ClientSettings(meta_service_url=self.url, **self.common)

    def stats(self, **arguments):
        return admin.inspect(self.settings, "stats", **arguments)

    def await_stats(self, condition, timeout_s=30):
        """Clients report once a second, and a service may be restarting."""
        deadline, stats = time.monotonic() + timeout_s, None
        while time.monotonic() < deadline:
            with contextlib.suppress(UnavailableError):
                if condition(stats := self.stats()):
                    return stats
            time.sleep(0.05)
        raise AssertionError(f"the stats never met the condition: {stats}")

    def command(self, *arguments, **options):
        """Runs `kvstore` against this cluster."""
        return kvstore(*arguments, "--meta-service-url", self.url, **options)

    def tracebacks(self):
        logs = [
            process.log_path.read_text(errors="replace")
            for process in self.processes
            if isinstance(process, Daemon) and process.log_path.exists()
        ]
        return [log for log in logs if "Traceback" in log]

    def adopt(self, process):
        self.processes.append(process)
        self.callback(lambda: hasattr(process, "popen") and process.kill())
        return process


def run_program(name, *arguments, input="", env=None, timeout_s=110):
    """One of our installed commands, to its end."""
    command = [Path(sys.executable).parent / name, *map(str, arguments)]
    return subprocess.run(
        command, input=input, capture_output=True, text=True, timeout=timeout_s, env=os.environ | (env or {})
    )


def kvstore(*arguments, **options):
    return run_program("kvstore", *arguments, **options)
