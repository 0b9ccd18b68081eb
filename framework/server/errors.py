"""The one error that starting a server raises."""


class StartupError(Exception):
    """The server cannot start. The message is for the person who ran it, and says what to do."""
