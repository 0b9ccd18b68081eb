import pytest


@pytest.fixture
def dev(cli, project):
    """`dev(*arguments)` is `framework dev` in the project, on a free port."""
    return lambda *arguments, **options: cli("dev", "--port", 0, *arguments, cwd=project, **options)
