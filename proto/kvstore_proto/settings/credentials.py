"""Reads the secrets and certificates that settings name. No message holds any of their content."""

import re
import ssl
from pathlib import Path
from typing import NoReturn

from kvstore_proto.errors import SettingsError

_MAX_SECRET_BYTES = 4096
_ACCEPT = re.compile(rb"(?:\A|[\r\n])[ \t]*accept[ \t]*:", re.IGNORECASE)


def read_secret(setting: str, path: Path, noun: str) -> bytes:
    secret = _read_start(setting, path)
    stripped = secret.removeprefix(b"\xef\xbb\xbf").strip()
    if not stripped or len(secret) > _MAX_SECRET_BYTES:
        raise SettingsError(f"{setting} {path} must hold 1 to {_MAX_SECRET_BYTES} bytes of {noun}")
    return stripped


def split_tokens(source: str, text: bytes) -> tuple[bytes, ...]:
    """The token to present, then those that follow `accept:`.

    A bare line break divides nothing. It may be part of a token, such as wrapped base64, whose last line is short.
    """
    tokens = [token.strip() for token in _ACCEPT.split(text)]
    if not all(tokens):
        raise SettingsError(f"{source} must start with a token, and have one after each `accept:`")
    return tuple(dict.fromkeys(tokens))


def etcd_tls(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:  # OpenSSL would otherwise ask for it on the terminal.
        raise SettingsError(f"the key in {key_file or cert_file} has a passphrase: set etcd_key_file to one without")

    for setting, path in {"etcd_ca_file": ca_file, "etcd_cert_file": cert_file, "etcd_key_file": key_file}.items():
        if path:
            _read_start(setting, path)  # OpenSSL does not say which file it could not open.
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise SettingsError(f"etcd_ca_file {ca_file} holds no certificate: give a file in PEM") from None
    try:
        if cert_file:
            context.load_cert_chain(cert_file, key_file, refuse_passphrase)
    except OSError:
        raise SettingsError(
            f"etcd_cert_file {cert_file} and etcd_key_file {key_file or '(not set)'} are not a certificate and its key:"
            " give a matching pair in PEM"
        ) from None
    return context


def _read_start(setting: str, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {setting} {path}: {error.strerror}") from None
