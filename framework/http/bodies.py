"""A request's body as JSON, with what is wrong with it as an HTTP error."""

from msgspec import DecodeError, ValidationError

from framework.http.errors import HTTPException
from framework.http.media import decode_text
from framework.typed.decoding import Decode


def decode_body(body: bytes, charset: str | None, decode: Decode) -> object:
    is_utf8 = charset is None or charset.lower() in ("utf-8", "utf8")
    try:
        return decode(body if is_utf8 else decode_text(body, charset, "The body"))
    except ValidationError as error:
        raise HTTPException(422, f"The body is invalid: {error}") from None
    except DecodeError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error if body else 'it is empty'}") from None
