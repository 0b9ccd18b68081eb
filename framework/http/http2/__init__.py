"""HTTP/2 on the wire. Nothing here is imported without `--http2`."""
