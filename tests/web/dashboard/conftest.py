import pytest

from tests.web.dashboard.visitor import Visitor


@pytest.fixture
def admin(quick_api):
    visitor = Visitor(quick_api)
    visitor.sign_in()
    return visitor
