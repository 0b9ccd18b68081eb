"""Requests and responses. The names here are the messages that a stage of your own will see."""

from framework.http.wire.messages import END_OF_BODY, BodyChunk, RequestHead

__all__ = ["END_OF_BODY", "BodyChunk", "RequestHead"]
