"""Records what this release's client and node really send, for later releases to replay.

    python -m tests.compatibility.record

Run it once for each new protocol version. A recording that has been released is never made again.
"""

import json
import time
from pathlib import Path

from kvstore_client import Client
from kvstore_proto.net import wire
from kvstore_proto.settings import Address
from tests.support.cluster import Cluster
from tests.support.pages import get, put
from tests.support.relay import Relay, relayed_node

KEYS, PAGE_BYTES = ["first", "second"], 100


def main():
    folder = Path(__file__).parent / f"v{wire.VERSION}"
    folder.mkdir()
    with Cluster() as cluster:
        port = Address.parse(cluster.start().url).port
        from_node, from_client = cluster.enter_context(Relay(port)), cluster.enter_context(Relay(port))
        _, to_node = relayed_node(cluster, "1MB", meta_service_url=from_node.url, socket_dir="/tmp")
        with Client(from_client.url, "recorded", "tcp", engine_name="recorded") as client:
            put(client, KEYS, PAGE_BYTES), client.lookup(KEYS), get(client, KEYS, PAGE_BYTES)
            time.sleep(0.5)
            relays = {"node_and_service": from_node, "client_and_service": from_client, "client_and_node": to_node}
            recording = {name: {way: seen.hex() for way, seen in relay.seen.items()} for name, relay in relays.items()}
            (folder / "messages.json").write_text(json.dumps(recording, indent=1) + "\n")
            client.clear()
        (folder / "epochs.json").write_bytes((cluster.folder / "state/epochs.json").read_bytes())


if __name__ == "__main__":
    main()
