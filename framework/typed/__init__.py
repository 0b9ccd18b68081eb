"""JSON to and from typed values: msgspec's types, and Pydantic's in programs that use it."""

from framework.typed.adapter import Adapter as Adapter
from framework.typed.decoding import decode_json as decode_json
from framework.typed.encoding import encode_json as encode_json
