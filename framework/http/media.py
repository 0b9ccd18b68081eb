"""Parsing a `Content-Type` header, and decoding text in the charset that it names."""

import re
from encodings import aliases, normalize_encoding

from framework.http.errors import HTTPException

_OPTION = re.compile(r';\s*([-\w*]+)\s*=\s*(?:"([^"]*)"|([^;]*))')
# Only real charsets are allowed. Python's other codecs, such as punycode and UTF-7, are slow or can produce
# lone surrogates, which cannot be encoded again.
_CHARSETS = {
    name: codec for alias, codec in aliases.aliases.items() if codec != "utf_7" for name in (alias, codec)
}


def parse_options(header: str) -> tuple[str, dict[str, str]]:
    """A header's value and its options. An unquoted option runs to the semicolon, as some boundaries need."""
    options = {name.lower(): quoted or bare.strip() for name, quoted, bare in _OPTION.findall(header)}
    return header.partition(";")[0].strip().lower(), options


def decode_text(data: bytes | bytearray, charset: str | None, subject: str, errors: str = "strict") -> str:
    """Raises a 400 or a 415 whose message starts with `subject`, such as "The body"."""
    charset = charset or "UTF-8"
    try:
        return data.decode(_CHARSETS[normalize_encoding(charset.lower())], errors)
    except LookupError:
        raise HTTPException(415, f"{subject} has the unknown charset {charset!r:.40}. Use UTF-8.") from None
    except UnicodeError:
        raise HTTPException(400, f"{subject} is not valid {charset}. Send it as UTF-8.") from None
