import pytest

from lunglens.server import lanes
from lunglens.server.dicom import sender
from lunglens.server.settings import Settings
from tests.server.rig import running


@pytest.fixture(scope="module", autouse=True)
def short_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "POLL_EVERY_S", 0.05)
        patch.setattr(sender, "POLL_EVERY_S", 0.05)
        yield


@pytest.fixture
def settings(tmp_path, tiny_model):
    """Make the settings of a server on this test's store."""
    usual = {"store": tmp_path / "store", "model": tiny_model, "port": 0, "min_free_mb": 0}
    return lambda **options: Settings(**usual | options)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, tiny_model):
    store = tmp_path_factory.mktemp("store")
    options = {"port": 0, "dicom_port": 0, "quiet_s": 0, "min_free_mb": 0}
    with running(Settings(store=store, model=tiny_model, **options)) as client:
        yield client


@pytest.fixture
def server(shared_server):
    """A client of a server whose store is empty."""
    yield shared_server
    for (job,) in shared_server.service.database.rows("SELECT id FROM jobs"):
        shared_server.delete(f"/api/jobs/{job}")
