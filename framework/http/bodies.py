"""Reading a request's body as JSON, and turning what is wrong with it into an HTTP error."""

from collections.abc import Callable
from typing import Any

from msgspec import DecodeError, ValidationError

from framework.http.errors import HTTPException
from framework.http.head import Head
from framework.http.media import decode_text, parse_options

Decode = Callable[[bytes | str], Any]


def read_json_body(head: Head, body: bytes, decode: Decode) -> Any:
    """Decodes the body, or raises a 400, 415 or 422.

    JSON with another Content-Type is read too, because `curl -d` labels it as a form. The exception is a
    browser's request from another origin. Any page may post `text/plain` or a form with the user's cookies
    and without a CORS preflight, so reading such a body would allow cross-site request forgery.
    """
    if head.has_plain_field(b"content-type", b"application/json"):
        return decode_body(body, None, decode)
    headers = head.headers
    media_type, options = parse_options(headers.get("content-type", ""))
    if media_type.endswith(("/json", "+json")):
        return decode_body(body, options.get("charset"), decode)
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        try:
            return decode_body(body, options.get("charset"), decode)
        except HTTPException as error:
            # A body that does not even start like JSON is better explained by its Content-Type.
            if error.status_code != 400 or body.lstrip()[:1] in b"{[":
                raise
    sent = f"not {media_type:.80}" if media_type else "which is missing"
    raise HTTPException(415, f"The body must be JSON, with the Content-Type application/json, {sent}.")


def decode_body(body: bytes, charset: str | None, decode: Decode) -> Any:
    is_utf8 = charset is None or charset.lower() in ("utf-8", "utf8")
    try:
        return decode(body if is_utf8 else decode_text(body, charset, "The body"))
    except ValidationError as error:
        raise HTTPException(422, f"The body is invalid: {error}") from None
    except DecodeError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error if body else 'it is empty'}") from None
