import pytest
from hypothesis import settings

from tests.needs import SHARED, need
from tests.tiny_models import tiny_model  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    need(SHARED.is_dir(), "the real data in ../shared")
    return SHARED
