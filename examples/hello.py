"""The smallest app. Run `framework run examples.hello:app`, then open /hello/world?times=2."""

from framework import App

app = App()


@app.get("/")
async def index() -> str:
    return "Hello, world!"


@app.get("/hello/{name}")
async def hello(name: str, times: int = 1) -> dict[str, str]:
    return {"greeting": f"Hello, {name}" + "!" * min(times, 10)}
