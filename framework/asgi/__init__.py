"""Running an ASGI 3 application under a path: HTTP, WebSocket and lifespan."""
