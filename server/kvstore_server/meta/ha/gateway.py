"""Carries calls to etcd's JSON gateway: the choice of a member, TLS, the login, and what each failure means."""

import contextlib
import http.client
import json
import ssl
import time
from collections import deque
from typing import Any

from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError, cause
from kvstore_proto.net import sockets
from kvstore_proto.settings import Address, MetaSettings
from kvstore_proto.settings.address import asks_for_tls

Fields = dict[str, Any]

_TIMEOUT_S = 0.6  # Leaves time to try the other members within a lease.
_LOGIN_TIMEOUT_S = 2.0  # etcd's check of a password is slow on purpose.
_MAX_REPLY_BYTES = 8 << 20
_LOGIN_IS_OFF = "authentication is not enabled"
_NEEDS_LOGIN = ("invalid auth token", "revision of auth store is old", "user name is empty", "permission denied")


class Gateway:
    """Threads may share one."""

    def __init__(self, settings: MetaSettings) -> None:
        self._settings = settings
        self._members = settings.etcd_addresses  # The first is the one that answered last.
        self._token: str | None = None  # It is empty if etcd asks for no login.
        # A new connection costs a TLS handshake, so one to each member is kept.
        self._idle = {member: deque[http.client.HTTPConnection](maxlen=1) for member in self._members}

    def call(self, route: str, request: Fields) -> Fields:
        """Raises RefusedError if a setting is at fault, and UnavailableError if no member serves the call."""
        members = self._members
        failures: dict[Address, KVStoreError] = {}
        for member in members:
            try:
                reply = self._call_logged_in(member, route, request)
            except KVStoreError as error:
                failures[member] = error
            else:
                self._members = [member, *(other for other in members if other not in (member, *failures)), *failures]
                return reply
        self._token = None  # An etcd that has lost its data never answers a call that bears an old token.
        for member, failure in failures.items():
            if not isinstance(failure, UnavailableError):
                raise RefusedError(f"cannot use etcd at {member}: {failure}")
        causes = "; ".join(f"{member}: {failure}" for member, failure in failures.items())
        raise UnavailableError(f"etcd does not answer ({causes}). Check etcd_url, and whether it needs https://.")

    def _call_logged_in(self, member: Address, route: str, request: Fields) -> Fields:
        token = self._token
        reply = self._post(member, route, request, self._log_in(member) if token is None else token)
        if token is not None and _says(reply, *_NEEDS_LOGIN):
            reply = self._post(member, route, request, self._log_in(member))
        if _says(reply, "user name is empty", "permission denied"):
            user, prefix = self._settings.etcd_user, f"/kvstore/{self._settings.cluster_name}/"
            if user is None:
                raise RefusedError("it requires a login. Set etcd_user and etcd_password_file.")
            raise RefusedError(f"user {user!r} lacks permission. Give it a role with readwrite on the prefix {prefix}.")
        return _unless_failed(reply)

    def _log_in(self, member: Address) -> str:
        user, token = self._settings.etcd_user, ""
        if user is not None:
            login = {"name": user, "password": self._settings.etcd_secret()}
            reply = self._post(member, "auth/authenticate", login, "", _LOGIN_TIMEOUT_S)
            if _says(reply, "authentication failed"):
                raise RefusedError(f"it refuses the login of {user!r}. Check etcd_user and its password.")
            if not _says(reply, _LOGIN_IS_OFF):
                token = _unless_failed(reply).get("token", "")
        self._token = token
        return token

    def _post(self, member: Address, route: str, request: Fields, token: str, timeout_s: float = _TIMEOUT_S) -> Fields:
        def exchange(connection: http.client.HTTPConnection) -> Fields:
            try:
                connection.sock.settimeout(timeout_s)
                headers = {"Authorization": token} if token else {}
                connection.request("POST", f"/v3/{route}", json.dumps(request), headers)
                response = connection.getresponse()
                reply = _parse(response.status, response.read(_MAX_REPLY_BYTES))
            except BaseException:
                connection.close()
                raise
            if connection.sock:
                self._idle[member].append(connection)
            return reply

        try:
            # There may be no idle connection, or the member may have closed it.
            with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError):
                return exchange(self._idle[member].pop())
            return exchange(self._new_connection(member))
        except (OSError, http.client.HTTPException) as error:
            raise _explain(error, asks_for_tls(self._settings.etcd_url)) from None

    def _new_connection(self, member: Address) -> http.client.HTTPConnection:
        """We dial it ourselves, because http.client would wait for the name server each time."""
        context, connection = self._settings.etcd_tls(), http.client.HTTPConnection(*member)
        dialled = sockets.dial(member, time.monotonic() + _TIMEOUT_S)
        dialled.settimeout(_TIMEOUT_S)
        connection.sock = context.wrap_socket(dialled, server_hostname=member.host) if context else dialled
        return connection


def _parse(status: int, body: bytes) -> Fields:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(reply := json.loads(body), dict):
            if status != 200:  # Which of these holds the error depends on the route, and on etcd's release.
                return {"error": reply.get("message") or reply.get("error") or f"status {status}"}
            return dict(reply.get("result", reply))  # A route that streams wraps its reply.
    if status == 404:
        raise RefusedError(
            "its JSON gateway is off, or it is not etcd 3.4 or later."
            " Put `enable-grpc-gateway: true` in etcd's configuration file, and restart etcd."
        )
    if b"CommonName" in body:
        raise RefusedError(
            "with logins on, its JSON gateway refuses a certificate that has a common name (CN)."
            " Set etcd_cert_file to one that has none, and log in with etcd_user."
        )
    raise UnavailableError(f"its reply is not etcd's: status {status}, {body[:80]!r}")


def _says(reply: Fields, *phrases: str) -> bool:
    return any(phrase in str(reply.get("error", "")) for phrase in phrases)


def _unless_failed(reply: Fields) -> Fields:
    if _says(reply, "connection closed", "connection error"):
        raise UnavailableError(
            "its JSON gateway cannot reach etcd itself. If that lasts, issue etcd's own certificate"
            " for clientAuth as well as serverAuth, since the gateway presents it"
        )
    if "error" in reply or "header" not in reply:
        raise UnavailableError(str(reply.get("error", "its reply is not etcd's"))[:200])
    return reply


def _explain(error: Exception, uses_tls: bool) -> KVStoreError:
    reason = str(getattr(error, "reason", None))
    if isinstance(error, ssl.SSLCertVerificationError):
        return RefusedError(
            f"its certificate is not trusted ({error.verify_message.rstrip('.')})."
            " Set etcd_ca_file to the authority that signed it, and use a host that it names in etcd_url."
        )
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        return RefusedError("it wants a client certificate that it trusts. Check etcd_cert_file and etcd_key_file.")
    if uses_tls and isinstance(error, ssl.SSLEOFError | ConnectionResetError | BrokenPipeError):
        # In TLS 1.3, the reset can overtake the alert that says why.
        return UnavailableError("it hung up, as it does if it has no TLS or does not accept etcd_cert_file")
    return UnavailableError(cause(error))
