from tests.support.app_fixtures import client_for, start  # noqa: F401
