"""The measured HTTP routes on FastAPI."""

from fastapi import Depends, FastAPI
from fastapi.responses import PlainTextResponse
from nested import add_routes

app = FastAPI()


@app.get("/plaintext")
async def plaintext():
    return PlainTextResponse("Hello, World!")


@app.get("/users/{id}")
async def user(id: int, q: str = ""):
    return {"id": id, "q": q}


add_routes(app, Depends)
