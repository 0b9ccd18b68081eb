import pytest

from examples.json_api.main import app


def test_its_description_is_valid_openapi():
    pytest.importorskip("openapi_spec_validator").validate(app.openapi())
