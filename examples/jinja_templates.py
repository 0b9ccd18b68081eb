"""Pages from Jinja templates. Run `pip install jinja2` and `framework run examples.jinja_templates:app`."""

from pathlib import Path

import jinja2

from framework import App, HTMLResponse, HTTPException, Request

app = App()
templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True
)
templates.globals["url_for"] = app.url_for

MOONS = {"Earth": ["the Moon"], "Mars": ["Phobos", "Deimos"], "Venus": []}


def render(template: str, status_code: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(templates.get_template(template).render(planets=MOONS, **values), status_code)


@app.get("/")
async def home() -> HTMLResponse:
    return render("page.html", title="Planets", text="Choose one to see its moons.")


@app.get("/planets/{name}")
async def planet(name: str) -> HTMLResponse:
    if name not in MOONS:
        raise HTTPException(404, f"There is no planet called {name}.")
    return render("page.html", title=name, text=f"Moons: {', '.join(MOONS[name]) or 'none'}.")


@app.exception_handler(404)
async def not_found(request: Request, error: HTTPException) -> HTMLResponse:
    return render("page.html", 404, title="Not found", text=error.detail)
