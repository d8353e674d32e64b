"""The settings of each role. Descriptions here become `--help` and docs/settings.md."""

import json
import os
import ssl
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kvstore_proto.errors import SettingsError
from kvstore_proto.limits import MIN_DRIVE_BYTES, MIN_META_MEMORY_BYTES
from kvstore_proto.settings import credentials, values
from kvstore_proto.settings.address import Address, asks_for_tls
from kvstore_proto.settings.sizes import GIB, MIB, size_setting


def _addresses(urls: str) -> list[Address]:
    return [Address.parse(url) for url in urls.split(",")]


def _address_or_none(url: str | None) -> Address | None:
    return None if url is None else Address.parse(url, default_port=0)


class Settings(BaseModel):
    """The settings that every role takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    # A daemon takes these at SIGHUP. Any other change needs a restart, unless the daemon never uses that setting.
    RELOADABLE: ClassVar[frozenset[str]] = frozenset({"log_level", "token", "token_file"})
    UNUSED: ClassVar[frozenset[str]] = frozenset()

    meta_service_url: values.Urls = Field(
        default="tcp://127.0.0.1:5000",
        description="The metadata service. With standbys, all of them, as a list or separated by commas.",
    )
    token: values.Secret | None = Field(
        default=None,
        description="The cluster's shared secret. Prefer KVSTORE_TOKEN or token_file: other users can see a flag.",
    )
    token_file: values.FilePath | None = Field(
        default=None, description="A file that holds the token. It is read again whenever it changes."
    )
    auth: values.AutoOrOff = Field(
        default="auto",
        description="auto: peers prove the token, and a daemon needs one to listen beyond loopback. off: no check.",
    )
    log_level: values.LogLevel = Field(default="info", description="debug, info, warning or error.")
    world_size: values.Count | None = Field(
        default=None, description="The number of ranks expected. kvstore stats shows how many have come."
    )

    @model_validator(mode="after")
    def _one_token(self) -> "Settings":
        if self.token is not None and self.token_file is not None:
            raise ValueError("token and token_file are both set: keep one")
        return self

    @property
    def meta_addresses(self) -> list[Address]:
        return _addresses(self.meta_service_url)

    @property
    def has_token(self) -> bool:
        return self.auth != "off" and (self.token is not None or self.token_file is not None)

    def tokens(self) -> tuple[bytes, ...]:
        """All that are accepted, which is none if `auth` is off. Reads `token_file` on each call."""
        return self._tokens_in("token")

    def _tokens_in(self, key: str) -> tuple[bytes, ...]:
        secret, file = getattr(self, key), getattr(self, f"{key}_file")
        if self.has_token and secret is not None:
            return credentials.split_tokens(key, os.fsencode(secret.get_secret_value()))
        if self.has_token and file is not None:
            return credentials.split_tokens(f"{key}_file {file}", credentials.read_secret(f"{key}_file", file, "token"))
        return ()

    def secret(self) -> bytes | None:
        """The token to present. Reads `token_file` on each call."""
        return next(iter(self.tokens()), None)

    def require_auth(self, listen: Address) -> None:
        """Refuses to listen where anyone could connect without authenticating."""
        if self.secret() is None and self.auth != "off" and not listen.is_loopback:
            raise SettingsError(
                f"will not listen on {listen}, beyond loopback, without a token: set KVSTORE_TOKEN (or token_file)"
                ' to the same secret on every host, or choose "auth": "off" on a network that you trust'
            )

    def check(self) -> None:
        """Raises what a start would, as far as that is known without taking a port or memory."""
        self.secret()


class MetaSettings(Settings):
    """The settings of `kvstore-meta`."""

    RELOADABLE = Settings.RELOADABLE | {"namespace_quotas", "evict_threshold_high", "evict_threshold_low"}
    RELOADABLE |= {"query_token", "query_token_file"}

    listen_url: values.Url | None = Field(
        default=None, description="Where to listen, if not on meta_service_url. Needed when that lists several."
    )
    metrics_url: values.Url | None = Field(
        default="http://127.0.0.1:8000", description="Where to serve metrics and the health routes; null for nowhere."
    )
    query_token: values.Secret | None = Field(
        default=None, description="A second secret, for routers and dashboards. It can only ask for matches and stats."
    )
    query_token_file: values.FilePath | None = Field(
        default=None, description="A file that holds the query token. It is read again whenever it changes."
    )
    state_dir: values.FilePath = Field(
        default=Path(),
        description="Where clears and stats are kept. Default: kvstore/PORT under $XDG_STATE_HOME or ~/.local/state.",
    )
    ha_enable: values.Switch = Field(default=False, description="Elect a leader among several services through etcd.")
    etcd_url: values.EtcdUrls = Field(
        default="http://127.0.0.1:2379",
        description="etcd's members, as a list or separated by commas. With https://, they are reached over TLS.",
    )
    etcd_ca_file: values.FilePath | None = Field(
        default=None, description="The authority that signed etcd's certificates, in PEM. Default: the system's."
    )
    etcd_cert_file: values.FilePath | None = Field(default=None, description="A client certificate for etcd, in PEM.")
    etcd_key_file: values.FilePath | None = Field(
        default=None, description="That certificate's key, with no passphrase. Default: the one in etcd_cert_file."
    )
    etcd_user: values.Text | None = Field(default=None, description="The user to log in to etcd as.")
    etcd_password: values.Secret | None = Field(
        default=None,
        description="Its password. Prefer KVSTORE_ETCD_PASSWORD or etcd_password_file: other users can see a flag.",
    )
    etcd_password_file: values.FilePath | None = Field(default=None, description="A file that holds that password.")
    cluster_name: values.Text = Field(default="kvstore", description="Keeps apart clusters that share one etcd.")
    evict_threshold_high: values.Threshold = Field(
        default=99.5, description="Eviction starts when this percentage of the memory is in use."
    )
    evict_threshold_low: values.Threshold = Field(
        default=98.5, description="Eviction stops at this percentage. A threshold left out follows the other."
    )
    eviction_policy: values.EvictionPolicy = Field(
        default="hit_density", description="hit_density learns which pages come back; lru drops the longest unused."
    )
    namespace_quotas: values.Quotas = Field(
        default={}, description="The most that a namespace may hold, by label. As a flag: my-model=100GB,other=1TB."
    )
    memory_limit: values.Size | None = Field(
        default=None,
        description="The most that the service itself takes. By default, 3/4 of its container or 1/4 of its host.",
    )
    move_bandwidth: values.Size = Field(
        default=256 * MIB, description="The most that nodes copy from each other in a second, over the whole cluster."
    )
    page_ttl_s: values.Lifetime | None = Field(
        default=None, description="Drop and erase a page that has gone unused for this many seconds."
    )
    trace_file: values.FilePath | None = Field(default=None, description="Record traffic here, for kvstore replay.")
    trace_max_size: values.Size = Field(default=GIB, description="The most that the trace may take on disk.")

    @model_validator(mode="after")
    def _derive_defaults(self) -> "MetaSettings":
        if self.listen_url is None and len(self.meta_addresses) > 1:
            raise ValueError("meta_service_url lists several services: set listen_url to the one that this is")
        if self.memory_limit is not None and self.memory_limit < MIN_META_MEMORY_BYTES:
            raise ValueError(
                f"memory_limit is too low to run in: make it {size_setting(MIN_META_MEMORY_BYTES)} or more"
            )
        # The model is frozen, so the derived defaults are written straight into its __dict__.
        derived, given = self.__dict__, self.model_fields_set
        if "state_dir" not in given:
            home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
            derived["state_dir"] = Path(home, "kvstore", str(self.listen_address.port))
        if "evict_threshold_low" not in given:
            derived["evict_threshold_low"] = min(self.evict_threshold_low, self.evict_threshold_high - 1)
        elif "evict_threshold_high" not in given:
            derived["evict_threshold_high"] = max(self.evict_threshold_high, min(self.evict_threshold_low + 1, 100.0))
        if self.evict_threshold_low > self.evict_threshold_high:
            raise ValueError(
                f"evict_threshold_low ({self.evict_threshold_low:g}) is above"
                f" evict_threshold_high ({self.evict_threshold_high:g}): swap them"
            )
        return self

    @model_validator(mode="after")
    def _etcd_settings_agree(self) -> "MetaSettings":
        passwords = [key for key in ("etcd_password", "etcd_password_file") if getattr(self, key) is not None]
        if len(passwords) > 1:
            raise ValueError("etcd_password and etcd_password_file are both set: keep one")
        if passwords and self.etcd_user is None:
            raise ValueError(f"{passwords[0]} is set without etcd_user: set both")
        if self.etcd_user is not None and not passwords:
            raise ValueError("etcd_user has no password: set etcd_password_file or KVSTORE_ETCD_PASSWORD")
        if self.etcd_key_file and not self.etcd_cert_file:
            raise ValueError("etcd_key_file is set without etcd_cert_file: set both")
        for key in ("etcd_ca_file", "etcd_cert_file"):
            if getattr(self, key) and not asks_for_tls(self.etcd_url):
                raise ValueError(f"{key} is set, and etcd_url does not ask for TLS: write https://HOST:PORT")
        return self

    @model_validator(mode="after")
    def _query_token_guards_something(self) -> "MetaSettings":
        given = [key for key in ("query_token", "query_token_file") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError("query_token and query_token_file are both set: keep one")
        if given and not self.has_token:
            raise ValueError(f"{given[0]} is set, but with no token anyone can do everything: set token too")
        return self

    def query_tokens(self) -> tuple[bytes, ...]:
        """Reads the files on each call."""
        tokens = self._tokens_in("query_token")
        if tokens and not set(tokens).isdisjoint(self.tokens()):
            raise SettingsError("query_token is the cluster's own token: make it another secret")
        if not all(token.isascii() and token.decode().isprintable() for token in tokens):
            raise SettingsError("query_token travels in gRPC's metadata, so it must be one line of plain ASCII")
        return tokens

    @property
    def listen_address(self) -> Address:
        return Address.parse(self.listen_url or self.meta_service_url)

    @property
    def metrics_address(self) -> Address | None:
        return _address_or_none(self.metrics_url)

    @property
    def etcd_addresses(self) -> list[Address]:
        return [Address.parse(url, allows_tls=True) for url in self.etcd_url.split(",")]

    def etcd_secret(self) -> str | None:
        """The password. Reads its file on each call, so that it can be changed without a restart."""
        if self.etcd_password_file is not None:
            return os.fsdecode(credentials.read_secret("etcd_password_file", self.etcd_password_file, "password"))
        return None if self.etcd_password is None else self.etcd_password.get_secret_value()

    def etcd_tls(self) -> ssl.SSLContext | None:
        """None for plain HTTP. Reads the files on each call, so that they can be renewed without a restart."""
        if not asks_for_tls(self.etcd_url):
            return None
        return credentials.etcd_tls(self.etcd_ca_file, self.etcd_cert_file, self.etcd_key_file)

    def check(self) -> None:
        self.require_auth(self.listen_address)
        self.query_tokens()
        if self.ha_enable:
            self.etcd_secret()
            self.etcd_tls()


class TransportSettings(Settings):
    """The settings of whatever moves pages."""

    protocol: values.Protocol = Field(
        default="auto",
        description="auto (shared memory on this host, TCP beyond), tcp, shm, rdma, mooncake_tcp, or a MemCache name.",
    )
    device_name: values.DeviceNames | None = Field(
        default=None,
        description='The NICs for rdma, such as mlx5_0,mlx5_1, or a map by rank: {"0": "mlx5_0", "1": "mlx5_1"}.'
        " Default: the nearest.",
    )
    rdma_open_port: values.Switch = Field(
        default=False, description="Use rdma although Mooncake's own port lets in anyone, with no token."
    )

    @property
    def rdma_transport(self) -> Literal["rdma", "mooncake_tcp"] | None:
        """What the protocol asks of Mooncake Transfer Engine, if anything."""
        if self.protocol == "mooncake_tcp":
            return "mooncake_tcp"
        return "rdma" if self.protocol in ("rdma", "host_rdma", "device_rdma") else None

    def device_names(self, rank: int | None) -> list[str]:
        """Those of a rank, or with None those of all ranks. None are named for a rank that a map leaves out."""
        names = self.device_name or ""
        if names.startswith("{"):
            names = ",".join(each for key, each in json.loads(names).items() if rank in (None, int(key)))
        return list(dict.fromkeys(filter(None, names.split(","))))


class _MemorySettings(Settings):
    engine_reserve: values.Amount | None = Field(
        default=None,
        description="Memory to leave for engines yet to start; kvstore doctor works it out."
        " Default: none, or half of what is usable when dram_size is auto.",
    )
    memory_reserve: values.Amount | None = Field(
        default=None, description="Memory to leave for everything else. Default: 5%, from 32MB to 16GB."
    )
    pin: values.Pin = Field(
        default="auto",
        description="Lock the memory in RAM. auto warns if it cannot, required refuses, off never tries.",
    )
    huge_pages: values.AutoOrOff = Field(
        default="auto",
        description="auto uses the huge pages that the host has reserved, except those of SGLANG_HUGEPAGE_SIZE;"
        " off leaves them all.",
    )
    socket_mode: values.FileMode = Field(
        default=0o660, description="The Unix socket's permissions. Whoever may open it can read and write every page."
    )


class DonationSettings(_MemorySettings):
    """The settings of a daemon that takes memory."""

    dram_size: values.DonationSize = Field(
        default=GIB, description="Memory to donate: a size, a percentage of the host's or container's memory, or auto."
    )
    socket_dir: values.FilePath = Field(
        default_factory=lambda: Path(f"/tmp/kvstore-{os.getuid()}"),
        description="Where the Unix sockets of nodes and a keeper live. Default: /tmp/kvstore-UID.",
    )


class KeeperSettings(DonationSettings):
    """The settings of `kvstore-keeper`."""

    UNUSED = frozenset(Settings.model_fields) - {"log_level"}

    def check(self) -> None:
        """It talks to no network, so it never reads the token."""


class DonorSettings(_MemorySettings, TransportSettings):
    """The settings of a node, whether it was started by hand or by a rank."""

    data_url: values.UrlOfAnyPort | None = Field(
        default=None,
        description="Where the node listens. Default: a free port on the address that routes to the metadata service.",
    )
    advertise_url: values.UrlOfAnyPort | None = Field(
        default=None, description="Where clients reach the node, if not at data_url. Without a port, the same port."
    )

    @model_validator(mode="after")
    def _advertise_one_host(self) -> "DonorSettings":
        if self.advertise_address is not None and self.advertise_address.is_wildcard:
            raise ValueError(f"advertise_url {self.advertise_url} names no host: give the address that clients reach")
        return self

    @property
    def data_address(self) -> Address | None:
        return _address_or_none(self.data_url)

    @property
    def advertise_address(self) -> Address | None:
        """Port 0 stands for the port that the node listens on."""
        return _address_or_none(self.advertise_url)


class NodeSettings(DonationSettings, DonorSettings):
    """The settings of `kvstore-node`."""

    metrics_url: values.Url | None = Field(default=None, description="Where to serve the node's health routes.")
    node_name: values.Text | None = Field(
        default=None, description="The node's name in kvstore stats. Default: HOST:PORT."
    )
    use_keeper: values.Switch = Field(
        default=False,
        description="Take the memory, with the pages in it, from the kvstore-keeper in socket_dir, and wait for it if"
        " need be. The keeper's memory settings then hold.",
    )
    disk_dir: values.FilePaths | None = Field(
        default=None, description="A folder for the disk tier, or a list with one on each drive. It needs disk_size."
    )
    disk_size: values.Size | None = Field(
        default=None, description="The most to keep in disk_dir in all. Each folder gets an equal share."
    )
    disk_write_limit: values.Size | None = Field(
        default=None, description="The most to write to disk_dir in a day, in all. Default: no limit."
    )

    @model_validator(mode="after")
    def _describe_a_whole_disk(self) -> "NodeSettings":
        if self.disk_dir is None and (self.disk_size, self.disk_write_limit) != (None, None):
            raise ValueError("disk_size and disk_write_limit need disk_dir: give it a folder on each drive")
        if self.disk_dir and (self.disk_size or 0) < (least_bytes := MIN_DRIVE_BYTES * len(self.disk_dir)):
            raise ValueError(f"disk_dir needs a disk_size of {size_setting(least_bytes)} or more, such as 1TB")
        if self.disk_write_limit == 0:
            raise ValueError("disk_write_limit is 0, so nothing would be written: leave it out for no limit")
        return self

    @property
    def metrics_address(self) -> Address | None:
        return _address_or_none(self.metrics_url)

    def check(self) -> None:
        super().check()
        if self.data_address is not None:
            self.require_auth(self.data_address)


class ClientSettings(TransportSettings):
    """The settings of `Client`."""

    socket_dir: values.FilePath | None = Field(
        default=None, description="Where nodes' Unix sockets are mounted here. Default: where each node says."
    )
    copy_threads: values.Count | None = Field(
        default=None, description="Threads that copy a large batch. Default: from the CPUs that the process may use."
    )
    attach: values.Attach = Field(
        default="wait", description="wait fails if no cluster answers at start; background connects when one does."
    )
    attach_timeout_s: values.Seconds = Field(default=5.0, description="How long to wait for the cluster at start.")
    lookup_timeout_s: values.Seconds = Field(default=0.5, description="How long a lookup may take before it misses.")
    transfer_timeout_s: values.Seconds | None = Field(
        default=None,
        description="How long a get or put may take while its bytes keep moving."
        " Default: 30 s, plus 10 s for each GB and 1 s for each 40,000 pages.",
    )
    local_copies: values.LocalCopies = Field(
        default="auto", description="Whether pages read from another host are copied to this one: auto, always, never."
    )
    engine_name: values.Text | None = Field(default=None, description="This client's name in kvstore stats.")


class BackendSettings(ClientSettings, DonorSettings):
    """The settings of an engine's adapter, which SGLang and vLLM each take in their extra config."""

    weights_tag: values.Text | None = Field(
        default=None, description="Names the weights. Engines share pages only under the same tag."
    )
    run_tag: values.Text | None = Field(
        default=None,
        description="Names a training run. After an update in memory, engines share pages under this tag and the"
        " trainer's weight_version. Default: such an update turns storage off.",
    )
    extra_backend_tag: values.Text | None = Field(
        default=None, description="Keeps deployments apart. Engines share pages only under the same tag."
    )
    kv_events: values.Switch = Field(
        default=False, description="Announce the pages on this engine's host in the engine's own KV events."
    )
    dram_size: values.DonationSizeOrNone = Field(
        default=None, description="Memory that each rank donates through a node of its own, which ends with the rank."
    )
