import pytest

from lunglens.datasets import Example
from lunglens.models.folder import open_model
from lunglens.training.export.age_limit import age_limit
from lunglens.training.recipes.loading import load_recipe
from tests import phantoms


@pytest.mark.parametrize(
    ("header", "column", "settings", "limit"),
    [
        (None, "", {}, 16),
        ("050Y", "", {}, 16),
        ("004Y", "", {}, None),
        ("050Y", "6 months", {}, None),
        ("004Y", "", {"youngest_age_years": 2}, 2),
        ("050Y", "", {"youngest_age_years": 0}, 0),
    ],
)
def test_a_model_adapted_from_one_for_adults_refuses_children_unless_it_learned_from_them(
    tmp_path, header, column, settings, limit
):
    phantoms.xray_dataset(PatientAge=header).save_as(tmp_path / "a.dcm", enforce_file_format=True)
    learned = [Example(path=tmp_path / "a.dcm", columns={"age": column})]
    assert age_limit(load_recipe("adapt", settings), [open_model("xray")], learned) == limit
