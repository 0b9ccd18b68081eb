"""WebSocket frames on the wire: the two parsers, the encoder and compression."""
