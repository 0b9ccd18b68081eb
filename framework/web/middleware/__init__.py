"""What runs around endpoints: the layers themselves, and the stock middleware."""
