from tests.support.app_fixtures import app, client_for, start  # noqa: F401
