"""Routes with three nested dependencies, written once for this framework and for FastAPI."""

from typing import Annotated


def add_routes(app, Depends) -> None:
    async def search(q: str = ""):
        return q

    async def held_search(q: str = ""):
        yield q

    for path, innermost in (("/nested/{id}", search), ("/yielding/{id}", held_search)):

        async def user(id: int, q: Annotated[str, Depends(innermost)]):
            return id, q

        async def page(user: Annotated[tuple, Depends(user)]):
            return {"id": user[0], "q": user[1]}

        @app.get(path)
        async def show(page: Annotated[dict, Depends(page)]):
            return page
