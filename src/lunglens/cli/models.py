"""`lunglens models`."""

import json
from typing import Annotated

import typer


def models(
    name: Annotated[str | None, typer.Argument(help="A starter's name, or a model folder.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON a model.")
    ] = False,
) -> None:
    """List the starter models, or show one model's card: its use, limits and measured results."""
    from rich.console import Console

    from lunglens.models.folder import open_model, starter_names
    from lunglens.reports.card import card_of, list_of

    folders = [open_model(each) for each in ([name] if name else starter_names())]
    if as_json:
        for folder in folders:
            typer.echo(json.dumps(folder.spec.model_dump(mode="json") | {"sha256": folder.sha256}))
    else:
        Console().print(card_of(folders[0]) if name else list_of(folders))
