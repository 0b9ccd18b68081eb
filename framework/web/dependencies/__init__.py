"""Calling a handler with its dependencies. An app that has none never imports this package."""
