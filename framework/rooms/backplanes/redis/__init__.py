"""The backplane for several hosts, on Redis or Valkey."""
