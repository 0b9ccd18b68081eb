"""HTTP/1.0 and 1.1 on the wire: codecs, encoders and the rules of a connection."""
