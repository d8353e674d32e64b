"""Turns the keys of Ascend MemCache's own files, such as `ock.mmc.local_service.dram.size`, into our settings."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings.values import plain

# UBS IO is MemCache's SSD tier, and is set in the same file. Without its prefix, a key is spelt as ours are.
_PREFIX = re.compile(r"ock\.mmc\.(?:local_service\.|meta_service\.|meta\.)?|(?=ubsio\.)", re.IGNORECASE)
_TLS_SWITCH = re.compile(r"(?:^|_)tls_enabled?$")
_OFF = re.compile(r"false|no|off|none|0*\.?0*\s*[kmgt]?i?b?", re.IGNORECASE)

# What a key no longer does when it is on, and the setting of ours that shows the operator to know that.
_CHANGES = {
    "storage_enabled": ("MemCache's SSD tier is not used: give kvstore-node disk_dir and disk_size", "disk_dir"),
    "hbm_size": ("only host memory is pooled: add that much to dram.size", None),
    "ha_enable": ("the leader is elected through etcd, not Kubernetes: set etcd_url", "etcd_url"),
}


class Translation(NamedTuple):
    settings: list[tuple[str, object]]
    notes: list[str]


def translate(written: Mapping[str, object], ours: Collection[str], source: str, is_meta: bool) -> Translation:
    """Passes other keys through. Each release of MemCache adds keys, so one that we do not know is only named."""
    settings: list[tuple[str, object]] = []
    notes, ignored, asking_for_tls = [], [], []
    for spelling, value in written.items():
        name = plain(spelling)
        if not (prefix := _PREFIX.match(name)):
            settings.append((spelling, value))
            continue
        key = re.sub(r"[\s.-]+", "_", name[prefix.end() :]).lower()
        is_on = not _OFF.fullmatch(plain(value))
        if is_on and key in _CHANGES and _CHANGES[key][1] not in written:
            notes.append(f"{name} is set, but {_CHANGES[key][0]}")
        if is_on and _TLS_SWITCH.search(key):
            asking_for_tls.append(name)
        # MemCache's world_size is only an upper limit, and its metrics_url is the metadata service's port.
        elif key == "world_size" or (key == "metrics_url" and not is_meta):
            ignored.append(name)
        elif key in ours:
            settings.append((key, value))
        elif nearest := get_close_matches(key, ours, n=1, cutoff=0.85):
            raise SettingsError(
                f"{source}{name!r} is not a setting; did you mean {prefix[0]}{_as_written(nearest[0])}?"
            )
        else:
            ignored.append(name)
    if asking_for_tls:
        raise SettingsError(
            f"{source}the file asks for TLS, and kvstore encrypts no traffic: on a network that you trust,"
            f" set {', '.join(asking_for_tls)} to false, and use a token to keep others out"
        )
    if ignored:
        names = dict.fromkeys(re.sub(r"\b(tls|ubsio)\..*", r"\1.*", name.removeprefix("ock.mmc.")) for name in ignored)
        notes.append(f"these MemCache settings have no meaning here, and are ignored: {', '.join(names)}")
    return Translation(settings, notes)


def _as_written(key: str) -> str:
    return key.replace("_", ".") if key in ("dram_size", "ha_enable") else key
