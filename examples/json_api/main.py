"""A JSON API for private notes, with bearer tokens and uploads.

Run `framework dev examples.json_api.main:app` and open /docs. Its data lasts as long as its one worker.
"""

import asyncio
import hashlib
import secrets
import shutil
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from framework import (
    App,
    Bearer,
    Depends,
    FileResponse,
    Form,
    HTTPException,
    Query,
    Request,
    Router,
    UploadFile,
)


@dataclass
class Signup:
    name: Annotated[str, Meta(min_length=1, max_length=40)]
    password: Annotated[str, Meta(min_length=8, max_length=200, examples=["correct horse"])]


@dataclass
class User:
    name: str


@dataclass
class Account(User):
    salt: bytes
    digest: bytes
    notes: dict[int, "Note"] = field(default_factory=dict)


@dataclass
class Token:
    access_token: str
    token_type: str = "bearer"


@dataclass
class Draft:
    text: Annotated[str, Meta(min_length=1, max_length=10_000)]
    tags: list[str] = field(default_factory=list)


@dataclass
class Attachment:
    id: int
    filename: str
    size: int


@dataclass
class Note:
    id: int
    text: str
    tags: list[str]
    created: datetime
    attachments: list[Attachment] = field(default_factory=list)


async def lifespan(app):
    with tempfile.TemporaryDirectory() as folder:
        yield {"accounts": {}, "tokens": {}, "ids": count(1), "folder": Path(folder)}


app = App(title="Notes", version="1.0", lifespan=lifespan)


async def hash_password(password: str, salt: bytes) -> bytes:
    return await asyncio.to_thread(hashlib.scrypt, password.encode(), salt=salt, n=2**14, r=8, p=1)


@app.post("/users", status_code=201, tags=["Accounts"])
async def sign_up(request: Request, signup: Signup) -> User:
    """Create an account"""
    salt = secrets.token_bytes(16)
    account = Account(signup.name, salt, await hash_password(signup.password, salt))
    if request.state.accounts.setdefault(account.name, account) is not account:
        raise HTTPException(409, "That name is taken.")
    return account  # only the fields of a User are sent


@app.post("/tokens", status_code=201, tags=["Accounts"])
async def log_in(request: Request, name: Annotated[str, Form()], password: Annotated[str, Form()]) -> Token:
    """Log in

    Send the token with other requests, as `Authorization: Bearer <token>`.
    """
    account = request.state.accounts.get(name)
    if not account or not secrets.compare_digest(await hash_password(password, account.salt), account.digest):
        raise HTTPException(401, "The name or the password is wrong.")
    token = secrets.token_urlsafe()
    request.state.tokens[token] = account
    return Token(token)


async def current_account(request: Request, token: Annotated[str, Bearer()]) -> Account:
    if token not in request.state.tokens:
        raise HTTPException(401, "Send a token from POST /tokens.", {"www-authenticate": "Bearer"})
    return request.state.tokens[token]


Me = Annotated[Account, Depends(current_account)]


async def own_note(me: Me, id: int) -> Note:
    if id not in me.notes:
        raise HTTPException(404, f"You have no note {id}.")
    return me.notes[id]


OwnNote = Annotated[Note, Depends(own_note)]

notes = Router(prefix="/notes")
app.include_router(notes)


@notes.get("", tags=["Notes"])
async def list_notes(
    me: Me,
    tag: Annotated[frozenset[str], Query(description="Only notes with all of these tags.")] = frozenset(),
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> list[Note]:
    """List your notes, newest first"""
    return [note for note in reversed(me.notes.values()) if tag <= set(note.tags)][:limit]


@notes.post("", status_code=201, tags=["Notes"])
async def create_note(request: Request, me: Me, draft: Draft) -> Note:
    note = Note(next(request.state.ids), draft.text, draft.tags, datetime.now(UTC))
    me.notes[note.id] = note
    return note


@notes.put("/{id}", tags=["Notes"])
async def edit_note(note: OwnNote, draft: Draft) -> Note:
    note.text, note.tags = draft.text, draft.tags
    return note


@notes.delete("/{id}", tags=["Notes"])
async def delete_note(request: Request, me: Me, note: OwnNote) -> None:
    del me.notes[note.id]
    for attachment in note.attachments:
        (request.state.folder / str(attachment.id)).unlink()


@notes.post("/{id}/files", status_code=201, max_body_size=100 * 1024**2, tags=["Attachments"])
def attach(request: Request, note: OwnNote, file: UploadFile) -> Attachment:
    """Attach a file to a note"""
    attachment = Attachment(next(request.state.ids), file.filename, file.size)
    with open(request.state.folder / str(attachment.id), "wb") as target:  # a plain def may block
        shutil.copyfileobj(file.file, target)
    note.attachments.append(attachment)
    return attachment


@notes.get("/{id}/files/{file}", tags=["Attachments"])
async def download(request: Request, note: OwnNote, file: int) -> FileResponse:
    """Download an attachment"""
    for attachment in note.attachments:
        if attachment.id == file:
            return FileResponse(request.state.folder / str(file), filename=attachment.filename or "file")
    raise HTTPException(404, f"Note {note.id} has no file {file}.")
