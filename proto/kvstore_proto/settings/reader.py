"""Reads a settings file as people save it: JSON, YAML, TOML, or Ascend MemCache's `KEY = VALUE`.

No message quotes the file, which may hold the token.
"""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings.sizes import MIB, format_size

_MAX_FILE_BYTES = MIB
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"
_FULL_WIDTH_MARKS = "\uff0c\uff1a"
_ODD_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]|\x1a\\s*\\Z")
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)  # People copy these from a README or a chat.
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*"'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_JSON_TRAILING_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*[}}\]])")
_MEMCACHE_LINE = re.compile(r"^[ \t]*ock\.mmc\.[\w.-]+[ \t]*=", re.MULTILINE | re.IGNORECASE)
_CONF_LINE = re.compile(r"""([\w.-]+)\s*=(?:\s*"([^"]*)"|\s*'([^']*)'|(.*?))(?:\s+#.*)?""")


class _BadFileError(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


def read_file(path: Path) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read the settings file {path}: {error.strerror}") from None
    try:
        return _parse(_decode(raw), path.suffix.lower())
    except _BadFileError as error:
        raise SettingsError(f"{path}{f', line {error.line}' if error.line else ''}: {error}") from None
    except RecursionError:
        raise SettingsError(f"{path}: is nested too deeply to be a settings file") from None


def _decode(raw: bytes) -> str:
    if len(raw) > _MAX_FILE_BYTES:
        raise _BadFileError(f"is over {format_size(_MAX_FILE_BYTES)}, too large for a settings file")
    # Legacy encodings cannot be told apart, and need not be while only comments use them.
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    if "\0" in text:
        raise _BadFileError("is not text: save it as UTF-8")
    text = _INVISIBLE.sub("", _ODD_SPACES.sub(" ", re.sub(r"\r+\n|\r", "\n", text)))
    text = _CODE_FENCE.sub("", text)
    if not text.strip():
        raise _BadFileError("is empty: write {} to take every default")
    return text


def _parse(text: str, suffix: str) -> dict[str, object]:
    parsers = {".json": _parse_json, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".toml": _parse_toml}
    is_json = _without_comments(text).lstrip().startswith("{")
    if is_json and suffix not in (".yaml", ".yml"):
        suffix = ".json"
    elif suffix not in parsers:
        suffix = ".toml" if re.search(r"^\s*[\w.-]+\s*=", text, re.MULTILINE) else ".yaml"
    is_conf = _MEMCACHE_LINE.search(text) and not is_json  # A JSON file's comment may quote such lines.
    document = _parse_conf(text) if is_conf else parsers[suffix](text)
    if not isinstance(document, dict):
        raise _BadFileError('must hold settings by name, such as {"dram_size": "4GB"}')
    for key, value in document.items():
        if _UNREADABLE in f"{key}{value}":
            raise _BadFileError(f"{key!r} has characters that are not UTF-8: save the file as UTF-8")
    return document


def _unique(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if repr(mapping.setdefault(key, value)) != repr(value):  # NaN differs from itself.
            raise _BadFileError(f"{key!r} is set twice, to different values: keep one")
    return mapping


def _blank_unless_string(match: re.Match[str]) -> str:
    """Keeps lines and columns where they were, so that messages point to the right place."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _without_comments(text: str) -> str:
    return _JSON_COMMENT.sub(_blank_unless_string, text)


def _typo(line: str) -> str | None:
    if any(quote in line for quote in _CURLY_QUOTES):
        return 'has curly quotes: use straight ones (")'
    if any(mark in line for mark in _FULL_WIDTH_MARKS):
        return "has a full-width comma or colon: use the ASCII one"
    return None


def _parse_conf(text: str) -> object:
    """MemCache takes neither quotes nor a comment after a value, but guides to it show both."""
    pairs = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("#", ";", "//")):
            continue
        if not (match := _CONF_LINE.fullmatch(line)):
            raise _BadFileError(_typo(line) or "expected KEY = VALUE, or a comment that starts with #", number)
        value = match[2] or match[3] or (match[4] or "").strip()
        if value.startswith(tuple(_CURLY_QUOTES)):
            raise _BadFileError(str(_typo(value)), number)
        pairs.append((match[1], value))
    return _unique(pairs)


def _parse_json(text: str) -> object:
    text = _JSON_TRAILING_COMMA.sub(_blank_unless_string, _without_comments(text))
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        causes = {
            "Expecting ',' delimiter": "a comma is missing before this, or a value such as 4GB lacks its quotes",
            "Expecting value": "expected a value: text takes double quotes, and true, false and null are lower case",
            "Expecting property name enclosed in double quotes": "expected a setting's name in double quotes",
            "Extra data": "there is more after the settings' closing brace, or the opening one is missing",
            "Invalid control character at": "a closing quote is missing",
        }
        cause = _typo(text[error.pos : error.pos + 1]) or causes.get(error.msg, error.msg.lower())
        if not text[error.pos :].strip():
            cause = "the file ends before its closing brace"
        raise _BadFileError(f"not valid JSON at column {error.colno}: {cause}", error.lineno) from None
    except ValueError:
        raise _BadFileError("holds a number with thousands of digits") from None


def _parse_toml(text: str) -> object:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        if place is None:
            raise _BadFileError(f"not valid TOML: {error}") from None
        line = int(place[1])
        cause = _typo(text.split("\n")[line - 1]) or str(error)[: place.start()].lower()
        if cause.startswith(("invalid value", "expected newline")):
            cause += ': text and sizes take quotes, as in dram_size = "4GB"'
        raise _BadFileError(f"not valid TOML: {cause}", line) from None


def _parse_yaml(text: str) -> object:
    import yaml

    nodes_left = 100_000  # Aliases can make a small file stand for an endless one.

    def convert(node: yaml.Node) -> object:
        """Leaves scalars as text for each setting to read: YAML would make `off` false, and the tag `1.10` 1.1."""
        nonlocal nodes_left
        nodes_left -= 1
        if nodes_left < 0:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            return _unique((str(convert(key)), convert(value)) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        if node.value.startswith(tuple(_CURLY_QUOTES)):
            raise _BadFileError(str(_typo(node.value)), node.start_mark.line + 1)
        return None if node.tag.endswith(":null") else node.value

    # YAML takes no tab as a space, though editors insert them.
    text = text.expandtabs(4)
    try:
        documents = [convert(node) for node in yaml.compose_all(text, Loader=yaml.SafeLoader)]
    except yaml.MarkedYAMLError as error:
        mark = (error.context_mark if "scanning" in (error.context or "") else None) or error.problem_mark
        cause = re.sub(r"'[^']{3,}'", "something else", str(error.problem))
        raise _BadFileError(f"not valid YAML: {cause}", mark.line + 1 if mark else None) from None
    except yaml.YAMLError:
        raise _BadFileError("not valid YAML: it holds a control character") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise _BadFileError("holds several YAML documents: remove the --- between them")
    return documents[0] if documents else {}
