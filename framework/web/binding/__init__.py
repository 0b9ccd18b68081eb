"""From a request to a handler's arguments, and from its result to what may be sent."""
