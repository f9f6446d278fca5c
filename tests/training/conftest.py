import pytest

from lunglens.training.recipes.loading import load_recipe
from lunglens.training.run import train
from tests.training.planted import SMALL, write_data


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="session")
def learned(planted, tmp_path_factory):
    """A run that has learned the planted lesion."""
    out = tmp_path_factory.mktemp("learned")
    settings = {"epochs": 60, "validate_every_epochs": 20}
    train(load_recipe("xvitcos", SMALL, settings, {"augmentation": {"flip": True}}), planted, out)
    return out
