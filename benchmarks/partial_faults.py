"""What engines get from a cluster before, during and after a fault that leaves it half working."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import chats
from kvstore_proto.settings.address import Address
from tests.compatibility.releases import ClientProcess, RemoteClient
from tests.support import CHECKOUT, relay, wait_until
from tests.support.cluster import Cluster
from tests.support.etcd import EtcdCluster
from tests.support.pages import put

ENGINES = 4
WARM_UP_S, BEFORE_S, DURING_S, AFTER_S = 5, 5, 15, 10
_CUT_OFF_ADDRESS = "127.0.0.2"  # that of the first engine


class Scenario(NamedTuple):
    fault: Callable  # Takes the fleet, and gives a context that lasts as long as the fault.
    nodes: int = 4
    host: str = "127.0.0.1"  # by which the engines know the daemons
    etcd_members: int = 0


class Fleet:
    """Each node and engine has a pretend host, and reaches the others over TCP through a relay."""

    def __init__(self, cluster, release, scenario):
        self.cluster, self._release, self._host = cluster, release, scenario.host
        self.slow_names_switch = cluster.folder / "names are slow"
        self.node_links, self.service_links = [], []
        self._start_services(scenario.etcd_members)
        self._add_nodes(1)
        with ClientProcess(release) as process:  # So the first node holds the system prompt.
            settings = {"meta_service_url": cluster.url, "namespace": "chats", "protocol": "tcp"}
            writer = RemoteClient(process, process.call("open", settings))
            wait_until(lambda: all(put(writer, chats.SYSTEM_PROMPT, chats.PAGE_BYTES)))
        self._add_nodes(scenario.nodes - 1)
        self.engines = [self._start_engine(number) for number in range(ENGINES)]
        wait_until(lambda: all(chats.requests_in(engine.log()) for engine in self.engines), 120)

    def _start_services(self, etcd_members):
        cluster, urls, settings = self.cluster, [self.cluster.url], {}
        if etcd_members:
            self.etcd = EtcdCluster(cluster, etcd_members)
            self.etcd.leader()
            urls.append(f"tcp://127.0.0.1:{cluster.reserve_port()}")
            cluster.url, settings = ",".join(urls), self.etcd.settings
        for url in urls:
            self._release.daemon(cluster, "meta", listen_url=url, **settings).start()
            self.service_links.append(self._relay(Address.parse(url).port))

    def _add_nodes(self, count):
        for _ in range(count):
            port = self.cluster.reserve_port()
            self.node_links.append(link := self._relay(port))
            program = self._python(f"node {port}", "from kvstore_server.node.main import main; main()")
            urls = {"data_url": f"tcp://127.0.0.1:{port}", "advertise_url": self._url(link)}
            self.cluster.daemon("node", program=program, dram_size="64MB", **urls).spawn()
        self.cluster.await_nodes(self.cluster.nodes)

    def _start_engine(self, number):
        name, url = f"engine {number}", ",".join(map(self._url, self.service_links))
        code = f"""
pretend_host.dial_from({_CUT_OFF_ADDRESS if number == 0 else "127.0.0.1"!r})
pretend_host.resolve_slowly_while({str(self.slow_names_switch)!r}, delay_s=1)
from benchmarks import chats
from kvstore_client import Client
chats.run(Client({url!r}, "chats", "tcp"), {name!r})"""
        return self.cluster.spawn(self._python(name, code))

    def _python(self, host_name, code):
        head = f"import sys; sys.path.append({str(CHECKOUT)!r}); from benchmarks import pretend_host"
        return [*self._release.program("python"), "-I", "-u", "-c", f"{head}; pretend_host.be({host_name!r})\n{code}"]

    def _relay(self, port):
        return self.cluster.enter_context(relay.Relay(port, records=False))

    def _url(self, link):
        return link.url.replace("127.0.0.1", self._host)


@contextlib.contextmanager
def _impaired(links, delay_s, caller_host=None):
    with contextlib.ExitStack() as stack:
        felt = [stack.enter_context(link.impaired(delay_s, caller_host)) for link in links]
        yield
    assert any(event.is_set() for event in felt), "no traffic met the fault, so the figures would say nothing"


def first_nodes_link(make_link, *arguments):
    return lambda fleet: _impaired(fleet.node_links[:1], make_link(*arguments))


def one_engine_reaches_half(fleet):
    return _impaired(fleet.node_links[: len(fleet.node_links) // 2], relay.stalled(), _CUT_OFF_ADDRESS)


@contextlib.contextmanager
def first_node_killed(fleet):
    fleet.cluster.nodes[0].kill()
    yield
    fleet.cluster.nodes[0].spawn()


def connections_cut(fleet):
    for link in fleet.service_links + fleet.node_links:
        link.cut()
    return contextlib.nullcontext()


@contextlib.contextmanager
def slow_name_server(fleet):
    fleet.slow_names_switch.touch()
    with connections_cut(fleet):  # An open connection needs no name.
        yield
    fleet.slow_names_switch.unlink()


def etcd_leader_frozen(fleet):
    return fleet.etcd.leader().frozen()


SCENARIOS = {
    "no-fault": Scenario(lambda _fleet: contextlib.nullcontext()),
    "unreachable-node": Scenario(first_nodes_link(relay.stalled)),
    "small-packets-only": Scenario(first_nodes_link(relay.small_packets_only)),
    "slow-link": Scenario(first_nodes_link(relay.slow, 250e3)),
    "lossy-link": Scenario(first_nodes_link(relay.lossy, 0.02)),
    "one-engine-reaches-half": Scenario(one_engine_reaches_half),
    "one-node-of-eight-killed": Scenario(first_node_killed, nodes=8),
    "connections-cut": Scenario(connections_cut),
    "slow-name-server": Scenario(slow_name_server, host="localhost"),
    "etcd-election": Scenario(etcd_leader_frozen, etcd_members=3),
}
HEADER = """\
| Before / during / after | Release | Hit rate, % | Puts stored, % | Requests a second | Longest request, s |
|---|---|---|---|---|---|"""


def measure(name, release):
    """Returns a row of the table. A request counts in the phase in which it ended."""
    scenario = SCENARIOS[name]
    with Cluster() as cluster:
        fleet, moments = Fleet(cluster, release, scenario), []

        def let_pass(seconds):
            time.sleep(seconds)
            moments.append(time.monotonic())

        let_pass(WARM_UP_S)
        let_pass(BEFORE_S)
        with scenario.fault(fleet):
            let_pass(DURING_S)
        let_pass(AFTER_S)
        for engine in fleet.engines:
            assert engine.popen.poll() is None, engine.log()[-2000:]
        requests = [request for engine in fleet.engines for request in chats.requests_in(engine.log())]
    phases = [
        _figures([request for request in requests if start <= request.ended_at < end], end - start)
        for start, end in itertools.pairwise(moments)
    ]
    longest_s = max(request.took_s for request in requests if request.ended_at >= moments[1])
    return f"| `{name}` | {release} | {' | '.join(map(' / '.join, zip(*phases)))} | {longest_s:.1f} |"


def _figures(requests, seconds):
    def percent(part, whole):
        total = sum(getattr(request, whole) for request in requests)
        return f"{100 * sum(getattr(request, part) for request in requests) / total:.1f}" if total else "none"

    return percent("hit_pages", "known_pages"), percent("stored_pages", "put_pages"), f"{len(requests) / seconds:.0f}"
