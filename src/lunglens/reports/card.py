"""A model's card, and the list of models, for the terminal."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from lunglens.decide.statements import describe_calibration
from lunglens.models.folder import ModelFolder
from lunglens.models.spec import Metric, ModelSpec

NOT_A_DEVICE = "Research software, not a medical device."


def list_of(folders: Iterable[ModelFolder]) -> Table:
    table = Table("Model", "Labels", "What it does", caption="A card: lunglens models NAME")
    for spec in (folder.spec for folder in folders):
        table.add_row(*map(Text, (spec.name, ", ".join(spec.labels), spec.card.summary)))
    return table


def card_of(folder: ModelFolder) -> Group:
    spec, card = folder.spec, folder.spec.card
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    for name, text in _facts(folder).items():
        if text:
            facts.add_row(name, Text(text))
    return Group(
        Text(spec.name, "bold underline"),
        Text(f"{card.summary} {NOT_A_DEVICE}\n".lstrip()),
        facts,
        *_section("Limits", card.limits),
        *_section("What its answers rest on", describe_calibration(spec.calibration)),
        *([Text("\nResults, with 95% intervals over patients", "bold")] if card.results else []),
        *([_results(card.results)] if card.results else []),
        *_section("Data", card.credits),
    )


def _facts(folder: ModelFolder) -> dict[str, str]:
    spec, learned = folder.spec, folder.spec.training_data
    age = spec.card.youngest_age_years
    network = spec.architecture.backbone if spec.architecture else ""
    return {
        "Input": spec.card.intended_input or spec.kind,
        "Population": spec.card.population,
        "Refuses": f"Patients known to be under {age:g}" if age else "",
        "Labels": ", ".join(spec.labels),
        "Method": f"{spec.method} {network}".strip(),
        "Heatmaps": ", ".join(spec.map_methods),
        "Precision": _precision(spec),
        "Learned from": ", ".join([f"{learned.studies:,} studies", *learned.sources])
        if learned
        else "",
        "Licence": spec.card.licence,
        "SHA-256": folder.sha256,
    }


def _precision(spec: ModelSpec) -> str:
    if not (int8 := spec.quantisation):
        return "float32"
    kept = f"int8 kept {int8.agreement:.1%} of the decisions on {int8.images:,} validation images"
    return f"{'int8 on the CPU' if int8.used else 'float32'} ({kept})"


def _section(title: str, lines: list[str]) -> Iterator[RenderableType]:
    if lines:
        bullets = Table.grid(padding=(0, 1))
        for line in lines:
            bullets.add_row("-", Text(line))
        yield from (Text(f"\n{title}", "bold"), bullets)


def _results(metrics: list[Metric]) -> Table:
    table = Table("Data", "Metric", "Value", "Interval", "Studies")
    for data, rows in groupby(metrics, lambda metric: metric.data):
        for number, each in enumerate(rows):
            interval = "" if each.low is None else f"{each.low:.3f} to {each.high:.3f}"
            cells = (each.name, f"{each.value:.3f}", interval, f"{each.count:,}")
            table.add_row(*map(Text, ("" if number else data, *cells)))
        table.add_section()
    return table
