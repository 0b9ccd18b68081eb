"""WebSockets as pipeline stages. The names here are the messages that a stage of your own will see."""

from framework.websocket.messages import Broadcast, Close, Ping, Pong

__all__ = ["Broadcast", "Close", "Ping", "Pong"]
