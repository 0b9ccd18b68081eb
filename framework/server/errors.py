"""The one error that starting a server raises."""


class StartupError(Exception):
    """The server cannot start. The message is for the person who ran it, and says what to do."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details  # under `framework dev`, the traceback as HTML if the app's code raised
