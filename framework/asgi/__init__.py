"""Running an ASGI 3 application, alone or under a path: HTTP, WebSocket and lifespan."""
