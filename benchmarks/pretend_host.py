"""Makes a process of any release behave as if it had a host of its own. Call these before importing kvstore's roles."""

import os
import socket
import time

try:
    from kvstore_proto.host import identity
except ImportError:  # Release 70896e6 has it here.
    from kvstore_proto import this_host as identity


def be(name):
    identity.boot_id = lambda: name


def dial_from(loopback_address):
    """A relay can then tell this process's connections from the others'."""
    connect = socket.socket.connect

    def connect_from(connection, target):
        if connection.family == socket.AF_INET:
            connection.bind((loopback_address, 0))
        connect(connection, target)

    socket.socket.connect = connect_from


def resolve_slowly_while(switch_path, delay_s):
    """While that file exists, `localhost` takes this long to resolve."""
    getaddrinfo = socket.getaddrinfo

    def resolve(host, port, family=0, type=0, proto=0, flags=0):
        if host == "localhost" and not flags & socket.AI_NUMERICHOST and os.path.exists(switch_path):
            time.sleep(delay_s)
        return getaddrinfo(host, port, family or socket.AF_INET, type, proto, flags)

    socket.getaddrinfo = resolve
