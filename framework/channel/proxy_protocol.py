"""HAProxy's PROXY protocol, versions 1 and 2, by which a TCP proxy names the client."""

import ipaddress
import re

from framework.channel.channel import ChannelHandlerContext, logger
from framework.channel.decoder import Decoder

_V1_START = b"PROXY "
_V1_MAX_SIZE = 107
_V1 = re.compile(rb"PROXY (?:UNKNOWN.*|TCP([46]) ([\w:.]+) [\w:.]+ (\d{1,5}) \d{1,5})", re.DOTALL)
_V2_START = b"\r\n\r\n\x00\r\nQUIT\n"
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_ADDRESS_SIZES = {0x11: 4, 0x21: 16}  # TCP over IPv4 and over IPv6

Header = tuple[int, tuple[str, int] | None]


def parse_header(data: bytes | bytearray) -> Header | None:
    """The header's size and the client it names, if any. `None` if incomplete; `ValueError` if malformed."""
    if _V1_START.startswith(data[: len(_V1_START)]):
        return _parse_v1(data)
    if _V2_START.startswith(data[: len(_V2_START)]):
        return _parse_v2(data)
    raise ValueError("it does not start with a PROXY header")


def _parse_v1(data: bytes | bytearray) -> Header | None:
    end = data.find(b"\r\n", 0, _V1_MAX_SIZE)
    if end < 0 and len(data) < _V1_MAX_SIZE:
        return None
    if end < 0 or not (match := _V1.fullmatch(data, 0, end)) or int(match[3] or 0) > 65535:
        raise ValueError("its PROXY line is malformed")
    if not match[1]:
        return end + 2, None
    family = ipaddress.IPv4Address if match[1] == b"4" else ipaddress.IPv6Address
    return end + 2, (str(family(match[2].decode())), int(match[3]))


def _parse_v2(data: bytes | bytearray) -> Header | None:
    if len(data) < 16:
        return None
    if data[12] not in (_V2_LOCAL, _V2_PROXY):
        raise ValueError("its PROXY header has an unknown version or command")
    size = 16 + int.from_bytes(data[14:16])
    if len(data) < size:
        return None
    if data[12] == _V2_LOCAL or not (width := _V2_ADDRESS_SIZES.get(data[13])):
        return size, None
    ports = 16 + 2 * width
    if size < ports + 4:
        raise ValueError("its PROXY header is too short for its addresses")
    host = ipaddress.ip_address(bytes(data[16 : 16 + width]))
    return size, (str(host), int.from_bytes(data[ports : ports + 2]))


class ProxyProtocolDecoder(Decoder):
    """Sets the channel's `remote_address` from the header that opens a connection, then removes itself.

    Later handlers get `channel_active` once the address is known.
    """

    __slots__ = ()

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        pass

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> None:
        try:
            header = parse_header(buffer)
        except ValueError as error:
            logger.warning("Closing %r: %s. Does the proxy send the PROXY protocol?", ctx.channel, error)
            ctx.channel.abort()
            return
        if header:
            size, client = header
            del buffer[:size]
            if client:
                ctx.channel.remote_address = client
            ctx.fire_channel_active()
            ctx.pipeline.remove(ctx.name)
