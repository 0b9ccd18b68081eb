"""The reference application: a chat."""
