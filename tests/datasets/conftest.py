import pytest


@pytest.fixture
def touch(tmp_path):
    """Create empty files below tmp_path: loading a data set decodes nothing."""

    def create(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return create
