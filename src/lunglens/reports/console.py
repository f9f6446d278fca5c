"""A run's answers as a table in the terminal."""

from itertools import islice

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lunglens.reports import triage
from lunglens.reports.journal import Journal
from lunglens.result import Result

MOST_ROWS = 40
PIPED_WIDTH = 200  # so that a log does not break paths across lines
STYLES = {"flagged": "bold red", "uncertain": "yellow", "unscreened": "magenta", "clear": "green"}


def printable(text: str) -> str:
    """Return text that cannot steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def print_table(journal: Journal) -> None:
    """Print the most worrying studies, and how many fell in each group."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    table = Table(
        Column("Study", overflow="fold"),
        Column("Answer", overflow="fold"),
        Column("Probabilities", justify="right", no_wrap=True),
        box=box.HORIZONTALS,
        show_lines=True,
        border_style="dim",
    )
    for result in islice(journal.most_worrying_first(), MOST_ROWS):
        table.add_row(*_cells(result))
    console.print(table)

    counts = journal.group_counts()
    total = counts.total()
    tally = (
        f"{counts[key]:,} {text.lower()}" for key, text in triage.GROUPS.items() if counts[key]
    )
    console.print(f"{total:,} {'study' if total == 1 else 'studies'}: {', '.join(tally)}.")
    if total > MOST_ROWS:
        console.print(f"The table shows the {MOST_ROWS} most worrying; the files hold them all.")
    console.print("Research use only. Not a medical device.", style="dim")


def _cells(result: Result) -> tuple[Text, Text, Text]:
    study = Text(printable(result.source))
    if result.kind and result.model:
        study.append(f"\n{result.kind}, model {printable(result.model.name)}", "dim")
    answer = Text()
    answer.append(printable(triage.headline(result)), STYLES[triage.group(result)])
    for line in (result.reason, *result.notes):
        answer.append(f"\n{printable(line)}")
    probabilities = (
        f"{printable(triage.label_text(label))} {triage.percent(value):>4}"
        for label, value in (result.probabilities or {}).items()
    )
    return study, answer, Text("\n".join(probabilities))
