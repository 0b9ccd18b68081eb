"""Channels, their pipelines of handlers, and the bootstrap that serves any TCP protocol with them."""

from framework.channel.bootstrap import ServerBootstrap, ServerBootstrapAcceptor
from framework.channel.channel import (
    Channel,
    ChannelEvent,
    ChannelHandler,
    ChannelHandlerContext,
    ChannelPipeline,
)
from framework.channel.decoder import Decoder
from framework.channel.embedded import EmbeddedChannel
from framework.channel.group import ChannelGroup
from framework.channel.handlers import IdleHandler, LineDecoder, LineTooLong
from framework.channel.listening import ListeningChannel
from framework.channel.proxy_protocol import ProxyProtocolDecoder
from framework.channel.stream import StreamChannel
from framework.channel.tls import TlsHandler

__all__ = [
    "Channel",
    "ChannelEvent",
    "ChannelGroup",
    "ChannelHandler",
    "ChannelHandlerContext",
    "ChannelPipeline",
    "Decoder",
    "EmbeddedChannel",
    "IdleHandler",
    "LineDecoder",
    "LineTooLong",
    "ListeningChannel",
    "ProxyProtocolDecoder",
    "ServerBootstrap",
    "ServerBootstrapAcceptor",
    "StreamChannel",
    "TlsHandler",
]
