import pytest

from lunglens.errors import UsageError
from lunglens.training.recipes.loading import load_recipe, parse_settings
from lunglens.training.recipes.shipped import RECIPES, descriptions


@pytest.mark.parametrize("name", descriptions(RECIPES))
def test_every_shipped_recipe_is_valid(name):
    assert load_recipe(name).description


def test_an_unknown_key_in_a_file_suggests_the_right_one(tmp_path):
    (tmp_path / "own.toml").write_text("epochs = 3\n[stages.target]\nlerning_rate = 0.1\n")
    with pytest.raises(UsageError) as error:
        load_recipe(tmp_path / "own.toml")
    assert "Did you mean `learning_rate`?" in str(error.value)
    assert "`epochs` belongs in [stages]" in str(error.value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=3", "Did you mean `epochs`"),
        ("epochs=-1", "greater than or equal to 0"),
        ("epochs", "KEY=VALUE"),
        ("stages.traget.epochs=1", "stages are findings, target"),
        ("target.epochs=0", "last stage must learn labels"),
        ("target.data.7.path=x", "no such place"),
        ("fold=1", "less than `folds`"),
    ],
)
def test_a_wrong_setting_says_why(setting, message):
    with pytest.raises(UsageError, match=message):
        load_recipe("xvitcos-xray", parse_settings([setting]))


def test_an_empty_file_is_no_recipe(tmp_path):
    (tmp_path / "own.toml").touch()
    with pytest.raises(UsageError, match="holds no settings"):
        load_recipe(tmp_path / "own.toml")


def test_short_keys_find_their_place():
    settings = [
        "epochs=2",
        "findings.epochs=1",
        "backbone=resnet50.a1_in1k",
        "target.data.1.path=c",
    ]
    recipe = load_recipe("xvitcos-xray", parse_settings(settings))
    assert [stage.epochs for stage in recipe.stages.values()] == [1, 2]
    assert recipe.architecture.backbone == "resnet50.a1_in1k"
    assert [part.path for part in recipe.target.data] == ["chest_xray", "c"]


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    text = (RECIPES / "xvitcos-ct.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "xvitcos-ct.toml").write_bytes(text.encode("utf-8-sig"))
    assert load_recipe(tmp_path / "xvitcos-ct.toml") == load_recipe("xvitcos-ct")


def test_an_adapted_starter_keeps_its_input_and_the_terms_of_its_data():
    recipe = load_recipe("adapt", {"start_from": "ct-slice"})
    assert (recipe.kind, recipe.preprocessing.crop) == ("ct-slice", "body")
    assert "NC" in recipe.card.licence
    assert recipe.card.credits
    assert "CT slice" in recipe.card.intended_input
    assert "the model ct-slice" in recipe.card.limits[0]
