"""Sending email through the server in SMTP_SERVER, such as `localhost:25`. Without one, it is printed."""

import os
import smtplib
from collections.abc import Callable
from email.message import EmailMessage
from typing import Annotated

from framework import Depends

Send = Callable[[str, str, str], None]


def send_email(address: str, subject: str, text: str) -> None:
    message = EmailMessage()
    message["from"], message["to"], message["subject"] = "desk@example.com", address, subject
    message.set_content(text)
    if server := os.environ.get("SMTP_SERVER"):
        with smtplib.SMTP(server, timeout=10) as smtp:
            smtp.send_message(message)
    else:
        print(message, flush=True)


async def mailer() -> Send:
    """A dependency, so that tests can put a list in its place."""
    return send_email


Mailer = Annotated[Send, Depends(mailer)]
