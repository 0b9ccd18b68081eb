"""The backplane for several hosts, on Redis or Valkey."""

try:
    import redis  # noqa: F401
except ImportError:
    raise ImportError("Rooms across hosts need the 'redis' extra: pip install redis") from None
