"""Sizes as people write them. Every unit is a power of 1024, so 4GB equals 4GiB."""

import re
from decimal import Decimal

from kvstore_proto.errors import SettingsError

KIB, MIB, GIB = 2**10, 2**20, 2**30

_PREFIXES = "KMGTP"
_SIZE = re.compile(r"\+?((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(?:([kmgtp])i?b?|b|bytes?)?", re.IGNORECASE)
_LIMIT_BYTES = 2**63


def parse_size(value: object) -> int:
    """`value` is a number of bytes, or text such as `4gb`, `4 GiB` or `2.5G`."""
    match = _SIZE.fullmatch(str(value).strip())
    if match is None:
        raise SettingsError(f"{value!r} is not a size: write a number and a unit, such as 512MB or 2.5GB")
    number, prefix = Decimal(match[1]), match[2]
    if prefix:
        number *= 1024 ** (_PREFIXES.index(prefix.upper()) + 1)
    elif number != int(number):
        raise SettingsError(f"{value!r} is not a whole number of bytes: add a unit, such as {match[1]}GB")
    if number >= _LIMIT_BYTES:
        raise SettingsError(f"{value!r} is more than any host has: check the unit")
    return int(number)


def format_size(size_bytes: float) -> str:
    """Text for a person to read, such as `512 B`, `20 GiB` or `11.2 GiB`."""
    scaled, unit = float(size_bytes), "B"
    for prefix in _PREFIXES:
        if abs(round(scaled, 1)) < 1024:
            break
        scaled, unit = scaled / 1024, f"{prefix}iB"
    return f"{scaled:.0f} {unit}" if scaled.is_integer() or unit == "B" else f"{scaled:.1f} {unit}"


def size_setting(size_bytes: int) -> str:
    """The shortest text for a settings file that `parse_size` reads back exactly, such as `1536MB`."""
    unit = "B"
    for prefix in _PREFIXES:
        if size_bytes == 0 or size_bytes % 1024:
            break
        size_bytes, unit = size_bytes // 1024, f"{prefix}B"
    return f"{size_bytes}{unit}"
