"""`lunglens train`."""

from pathlib import Path
from typing import Annotated

import typer

from lunglens.cli.extras import require_extra
from lunglens.training.recipes.shipped import RECIPES, descriptions

Data = Annotated[
    Path, typer.Option(exists=True, help="A manifest, class folders or a public data set.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a recipe setting, such as epochs=5 or backbone=resnet50.a1_in1k.",
    ),
]


def listing(title: str, folder: Path) -> str:
    lines = (f"[bold]{name}[/bold]: {text}" for name, text in descriptions(folder).items())
    return "\n\n".join([f"{title}:", *lines])


def train(
    recipe: Annotated[str, typer.Argument(help="A recipe from the list below, or a TOML file.")],
    data: Data,
    out: Annotated[Path, typer.Option(help="The run's folder. The model is left in OUT/model.")],
    settings: Settings = None,
) -> None:
    """Train a model from a recipe. Repeat the command to resume a run that was stopped."""
    require_extra("train")
    from lunglens.training.recipes.loading import load_recipe, parse_settings

    loaded = load_recipe(recipe, parse_settings(settings or []))
    from lunglens.training import run  # only now, so that a wrong setting is reported at once

    if run.train(loaded, data, out):
        typer.echo(f"The model is in {out / 'model'}. Its card: lunglens models {out / 'model'}")


EPILOG = listing("Recipes", RECIPES)
