"""Moving over from FastAPI one route at a time.

Run `pip install fastapi` and `framework run examples.mounted_fastapi:app`.
"""

from fastapi import FastAPI

from framework import App

legacy = FastAPI()


@legacy.get("/users/{id}")
async def old_user(id: int) -> dict:
    return {"id": id, "served_by": "FastAPI"}


@legacy.get("/orders/{id}")
async def order(id: int) -> dict:
    return {"id": id, "served_by": "FastAPI"}


app = App()
app.mount("/", legacy)  # it gets whatever has no route below


@app.get("/users/{id}")
async def user(id: int) -> dict:
    return {"id": id, "served_by": "framework"}
