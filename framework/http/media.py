"""What a `Content-Type` says, and text in the charset that it names."""

import re
from encodings import aliases, normalize_encoding

from framework.http.errors import HTTPException

_OPTION = re.compile(r';\s*([-\w*]+)\s*=\s*(?:"([^"]*)"|([^;]*))')
# Python has codecs that are no charsets, are slow, or can give text that cannot be encoded again.
_CHARSETS = {
    name: codec for alias, codec in aliases.aliases.items() if codec != "utf_7" for name in (alias, codec)
}


def parse_options(header: str) -> tuple[str, dict[str, str]]:
    """A header's value and its options. An unquoted one runs to the semicolon, as some boundaries need."""
    options = {name.lower(): quoted or bare.strip() for name, quoted, bare in _OPTION.findall(header)}
    return header.partition(";")[0].strip().lower(), options


def decode_text(data: bytes | bytearray, charset: str | None, subject: str) -> str:
    """`subject` is what an error calls the text."""
    charset = charset or "UTF-8"
    try:
        return data.decode(_CHARSETS[normalize_encoding(charset.lower())])
    except LookupError:
        raise HTTPException(415, f"{subject} has the unknown charset {charset!r:.40}. Use UTF-8.") from None
    except UnicodeError:
        raise HTTPException(400, f"{subject} is not valid {charset}. Send it as UTF-8.") from None
