"""Typed calls and subscriptions over one WebSocket. `docs/wire.md` specifies what travels on it."""
