from tests.support.app_fixtures import app, start  # noqa: F401
