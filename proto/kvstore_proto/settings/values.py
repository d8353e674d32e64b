"""The kinds of value that settings take: how each is read as people type it, and how it is written back."""

import contextlib
import difflib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, GetPydanticSchema, PlainSerializer, PlainValidator, SecretStr

from kvstore_proto.limits import MAX_DRIVES
from kvstore_proto.settings.address import Address, asks_for_tls
from kvstore_proto.settings.sizes import KIB, parse_size, size_setting

MIN_DONATION_BYTES = 64 * KIB
_MAX_TEXT_LENGTH = 256


@dataclass(frozen=True)
class Percent:
    """A share of the host's memory, or of the container's limit where that is lower."""

    value: float

    def __str__(self) -> str:
        return f"{self.value:g}%"

    def of(self, whole_bytes: int) -> int:
        return int(whole_bytes * self.value / 100)


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=cutoff)
    return f"did you mean {nearest[0]}?" if nearest else ""


def plain(value: object) -> str:
    """The value as text, with full-width letters and marks from an East Asian input method made ASCII."""
    return unicodedata.normalize("NFKC", str(value)).strip()


def _text(value: object) -> str:
    # A float is refused, since the tag 1.10 would come back as 1.1.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not text: put it in quotes")
    text = str(value).strip()
    if not text or len(text) > _MAX_TEXT_LENGTH or not text.isprintable():
        raise ValueError(f"takes 1 to {_MAX_TEXT_LENGTH} printable characters")
    return text


def _secret(value: object) -> str:
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    if not isinstance(text, str) or not text.strip():
        raise ValueError("takes text in quotes, and not an empty one")
    return text.strip()


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{json.dumps(value)} is not a number")
    return _plain_if_text(value)


def _plain_if_text(value: object) -> object:
    return plain(value) if isinstance(value, str) else value


def _percent(value: object) -> float:
    try:
        number = float(plain(value).removesuffix("%"))
    except ValueError:
        number = 0
    if not 0 < number <= 100:
        raise ValueError(f"{value!r} is not a percentage above 0 and up to 100, such as 90 or 12.5")
    return number


def _threshold(value: object) -> float:
    number = _percent(value)
    if number <= 1:
        raise ValueError(f"{value!r} looks like a fraction, and this is a percentage: write {number * 100:g}")
    return number


def _amount(value: object) -> int | Percent:
    return Percent(_percent(value)) if plain(value).endswith("%") else parse_size(_plain_if_text(value))


def _donation(value: object) -> int | Percent | str:
    if plain(value).lower() == "auto":
        return "auto"
    if not any(character.isdigit() for character in plain(value)):
        raise ValueError(f"{value!r} is not a size such as 4GB, a percentage such as 50%, or auto")
    amount = _amount(value)
    if isinstance(amount, int) and amount < MIN_DONATION_BYTES:
        raise ValueError(
            f"{value!r} is {amount} bytes, and a node needs {size_setting(MIN_DONATION_BYTES)} or more:"
            " write a size with its unit, such as 4GB, a percentage, or auto"
        )
    return amount


def _donation_or_none(value: object) -> int | Percent | str | None:
    nothing = value is None or re.fullmatch(r"0+(\.0*)?\s*[a-z%]*", str(value).strip().lower())
    return None if nothing else _donation(value)


def _write_amount(amount: object) -> str:
    return size_setting(amount) if isinstance(amount, int) else str(amount)


def _quotas(value: object) -> dict[str, int]:
    if isinstance(value, str):  # It came from a flag or a variable.
        try:
            value = json.loads(value)
        except ValueError:
            pairs = [pair.rpartition("=") for pair in str(value).split(",")]
            value = {label: size for label, _, size in pairs} if all(label for label, _, _ in pairs) else value
    if not isinstance(value, Mapping):
        raise ValueError(f'{value!r} does not give sizes by label: write {{"my-model": "100GB"}} or my-model=100GB')
    return {_text(label): parse_size(size) for label, size in value.items()}


def _file_mode(value: object) -> int:
    # JSON's 660 means octal, while TOML's 0o660 arrives as 432. Only one reading lets the owner in.
    if isinstance(value, int) and 0o600 <= value <= 0o777:
        return value
    match = re.fullmatch(r"(?:0o?)?([67][0-7]{2})", str(value).strip())
    if match is None:
        raise ValueError(f'{value!r} is not an octal mode that lets the owner read and write, such as "660"')
    return int(match[1], 8)


def _path(value: object) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError(f"{value!r} is not a path")
    return Path(os.path.expanduser(str(value).strip())).absolute()


def split_paths(value: object) -> list[object]:
    """A flag or a variable holds a list as JSON, or with commas between its items."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(listed := json.loads(value), list):
                return listed
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _paths(value: object) -> list[Path]:
    paths = list(map(_path, split_paths(value)))
    if not 0 < len(paths) <= MAX_DRIVES:
        raise ValueError(f"takes 1 to {MAX_DRIVES} folders")
    if repeated := [path for path in paths if paths.count(path) > 1]:
        raise ValueError(f"names {repeated[0]} twice")
    return paths


def _items(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{value!r} is not text, or a list of texts")
    words = [word for item in items for word in re.split(r"[,;\s]+", plain(item)) if word]
    if not words:
        raise ValueError("is empty: give a value, or leave the setting out")
    return list(dict.fromkeys(words))


def _device_names(value: object) -> str:
    """A map by rank is kept as JSON, which is how SGLang takes one."""
    if isinstance(value, str) and plain(value).startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(plain(value))
    elif not isinstance(value, Mapping):
        return ",".join(_items(value))
    if not isinstance(value, Mapping) or not value or not all(plain(rank).isdecimal() for rank in value):
        raise ValueError(f'{value!r} does not give NICs by rank: write {{"0": "mlx5_0", "1": "mlx5_1,mlx5_2"}}')
    return json.dumps({int(plain(rank)): ",".join(_items(names)) for rank, names in value.items()})


def _urls(value: object, allows_tls: bool = False) -> str:
    urls = _items(str(value) if isinstance(value, Address) else value)
    for url in urls:
        Address.parse(url, allows_tls=allows_tls)
    return ",".join(urls)


def _etcd_urls(value: object) -> str:
    if "@" in str(value):  # The value is not echoed, since what precedes the @ is a password.
        raise ValueError("an address cannot hold a user or a password: set etcd_user and etcd_password_file")
    urls = _urls(value, allows_tls=True)
    if len(set(map(asks_for_tls, urls.split(",")))) > 1:
        raise ValueError("only some members have https://: give it to all of them, or to none")
    return urls


def _url(value: object, default_port: int | None = None) -> str:
    Address.parse(plain(value), default_port)
    return plain(value)


def _one_of(choices: tuple[str, ...], synonyms: Mapping[str, str], value: object) -> str:
    word = plain(value).lower().replace("-", "_")
    if (word := synonyms.get(word, word)) not in choices:
        hint = did_you_mean(word, choices)
        raise ValueError(f"{value!r} is not one of {', '.join(choices)}" + (f"; {hint}" if hint else ""))
    return word


def _choice(**synonyms: str) -> GetPydanticSchema:
    """Annotates a Literal, so that its words are read in any case and by these other names too."""
    return GetPydanticSchema(
        lambda words, build: build(Annotated[words, BeforeValidator(partial(_one_of, get_args(words), synonyms))])
    )


_AS_SIZE = PlainSerializer(_write_amount, when_used="json-unless-none")

Text = Annotated[str, BeforeValidator(_text)]
DeviceNames = Annotated[str, BeforeValidator(_device_names)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Switch = Annotated[bool, BeforeValidator(_plain_if_text)]
Count = Annotated[int, Field(ge=1, le=2**20), BeforeValidator(_number)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(_number)]
Lifetime = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Threshold = Annotated[float, BeforeValidator(_threshold)]
Size = Annotated[int, BeforeValidator(parse_size), _AS_SIZE]
Amount = Annotated[int | Percent, PlainValidator(_amount), _AS_SIZE]
DonationSize = Annotated[int | Percent | Literal["auto"], PlainValidator(_donation), _AS_SIZE]
DonationSizeOrNone = Annotated[int | Percent | Literal["auto"] | None, PlainValidator(_donation_or_none), _AS_SIZE]
Quotas = Annotated[dict[str, Size], BeforeValidator(_quotas)]
FileMode = Annotated[int, BeforeValidator(_file_mode), PlainSerializer(lambda mode: f"{mode:o}", when_used="json")]
FilePath = Annotated[Path, BeforeValidator(_path)]
FilePaths = Annotated[list[Path], BeforeValidator(_paths)]
Url = Annotated[str, BeforeValidator(_url)]
UrlOfAnyPort = Annotated[str, BeforeValidator(lambda value: _url(value, default_port=0))]
Urls = Annotated[str, BeforeValidator(_urls)]
EtcdUrls = Annotated[str, BeforeValidator(_etcd_urls)]
# YAML 1.1 tools rewrite a bare `off` as `false`.
AutoOrOff = Annotated[Literal["auto", "off"], _choice(false="off")]
Pin = Annotated[Literal["auto", "required", "off"], _choice(false="off")]
_OTHER_LEVELS = {"warn": "warning", "trace": "debug", "fatal": "error", "critical": "error"}
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], _choice(**_OTHER_LEVELS)]
EvictionPolicy = Annotated[Literal["hit_density", "lru"], _choice()]
Attach = Annotated[Literal["wait", "background"], _choice()]
LocalCopies = Annotated[Literal["auto", "always", "never"], _choice()]
_MemCacheName = Literal["host_tcp", "host_shm", "host_rdma", "device_rdma", "device_sdma", "device_urma", "host_urma"]
Protocol = Annotated[Literal["auto", "tcp", "shm", "rdma", "mooncake_tcp", _MemCacheName], _choice()]
