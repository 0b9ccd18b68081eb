"""JSON to and from typed values: msgspec's types, and Pydantic's in programs that use it."""

from framework.http.json.decoding import decode_json as decode_json
from framework.http.json.encoding import encode_json as encode_json
