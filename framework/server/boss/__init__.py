"""The boss: it owns the port, hands connections to workers, and keeps those alive."""
