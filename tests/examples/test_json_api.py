import sys

import pytest

from examples.json_api.main import app
from framework.web.openapi.description import describe


def test_its_own_tests_pass(spawn):
    command = spawn(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/json_api")
    assert command.wait(50) == 0


def test_its_description_is_valid_openapi():
    pytest.importorskip("openapi_spec_validator").validate(describe(app.routes, app.title, app.version))
