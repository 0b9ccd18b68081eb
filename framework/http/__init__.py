"""HTTP/1.1 as pipeline stages. The names here are the messages that a stage of your own will see."""

from framework.http.messages import END_OF_BODY, BodyChunk, RequestHead

__all__ = ["END_OF_BODY", "BodyChunk", "RequestHead"]
