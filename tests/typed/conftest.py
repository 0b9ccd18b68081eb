from tests.support.app_fixtures import app, client_for, one_protocol, start  # noqa: F401
