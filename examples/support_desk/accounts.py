"""Signing up, logging in, and knowing who is asking."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from examples.support_desk.database import Db, Login, User
from framework import Bearer, Depends, HTTPException, Router

router = Router(tags=["Accounts"])

CHALLENGE = {"www-authenticate": "Bearer"}


@dataclass
class Credentials:
    email: Annotated[
        str, Meta(pattern=r"^[^@\s,<>]+@[^@\s,<>]+(?!\n)$", max_length=254, examples=["ann@example.com"])
    ]
    password: Annotated[str, Meta(min_length=8, max_length=200)]


@dataclass
class Account:
    id: int
    email: str


def hash_password(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def current_user(token: Annotated[str, Bearer()], db: Db) -> User:
    login = db.scalar(select(Login).where(Login.token_hash == hash_token(token)))
    if login is None:
        raise HTTPException(401, "This token is not known. Log in again.", CHALLENGE)
    return login.user


CurrentUser = Annotated[User, Depends(current_user)]


@router.post("/users", status_code=201)
def sign_up(given: Credentials, db: Db) -> Account:
    salt = secrets.token_bytes(16)
    user = User(email=given.email.lower(), salt=salt, password_hash=hash_password(given.password, salt))
    db.add(user)
    try:
        db.flush()
    except IntegrityError:
        raise HTTPException(409, "This email address already has an account.") from None
    return user  # only the fields of Account are sent


@router.post("/login")
def log_in(given: Credentials, db: Db) -> dict[str, str]:
    user = db.scalar(select(User).where(User.email == given.email.lower()))
    attempt = hash_password(given.password, user.salt if user else b"")
    if user is None or not secrets.compare_digest(attempt, user.password_hash):
        raise HTTPException(401, "The email address or the password is wrong.", CHALLENGE)
    token = secrets.token_urlsafe()
    db.add(Login(token_hash=hash_token(token), user=user))
    return {"token": token}


@router.get("/me")
async def me(user: CurrentUser) -> Account:
    return user
