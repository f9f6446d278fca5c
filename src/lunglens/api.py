"""The Python interface: `screen`, `stream` and `load_model`."""

import os
import weakref
from collections.abc import Iterable, Iterator
from heapq import merge
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lunglens import read
from lunglens.errors import ReadError
from lunglens.models.map_method import MapMethod
from lunglens.models.spec import ModelSpec
from lunglens.read.discovery import Search, no_study, with_distinct_ids
from lunglens.read.files import failed
from lunglens.read.memory import ARRAY_SOURCE
from lunglens.result import Result
from lunglens.screening import Screener
from lunglens.screening.images import Heatmaps
from lunglens.study import Kind, LeftOut, Rejected, Study, Units
from lunglens.system.workers import Workers

if TYPE_CHECKING:
    import pandas as pd
    import pydicom
    from numpy.typing import NDArray

Source: TypeAlias = "str | os.PathLike[str] | NDArray[Any] | pydicom.Dataset"
Sources: TypeAlias = "Source | Iterable[Source]"

SHOWN_IN_NOTEBOOK = 8  # more than this are shown as a table


class Results(list[Result]):
    """The results of one call, in order."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out: list[LeftOut] = []  # files that are no study, such as localisers

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a row for each study, with the columns of results.csv."""
        from lunglens.reports.notebook import to_dataframe

        return to_dataframe(self)

    def _repr_html_(self) -> str:
        if len(self) > SHOWN_IN_NOTEBOOK:
            return self.to_dataframe()._repr_html_()
        return "".join(map(_result_html, self))


class Model:
    """A loaded model, or the starters. Load it once and screen many times."""

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        heatmaps: Heatmaps = "likely",
        map_method: MapMethod | None = None,
        workers: int | None = None,
    ) -> None:
        self._screener = Screener(model, heatmaps=heatmaps, map_method=map_method, workers=workers)
        self._named = model is not None
        self.close = weakref.finalize(self, self._screener.close)

    @property
    def spec(self) -> ModelSpec | None:
        """The model's labels, preprocessing, calibration and card; None if none was named."""
        return self._screener.folders_used[0].spec if self._named else None

    def screen(
        self, sources: Sources, *, kind: Kind | None = None, units: Units | None = None
    ) -> Results:
        """Screen files, folders, zips, arrays or pydicom datasets.

        `kind` says what pictures and arrays show; `units="hu"` says that an array is in HU.
        """
        results = Results()
        results.extend(self._results(sources, kind, units, results.left_out))
        return results

    def stream(
        self, sources: Sources, *, kind: Kind | None = None, units: Units | None = None
    ) -> Iterator[Result]:
        """Like `screen`, but yield each result as it is ready and keep none."""
        return self._results(sources, kind, units, None)

    def _results(
        self, sources: Sources, kind: Kind | None, units: Units | None, left: list[LeftOut] | None
    ) -> Iterator[Result]:
        def studies() -> Iterator[Study | Rejected]:
            for found in with_distinct_ids(_find(sources, kind, units, self._screener.workers)):
                if not isinstance(found, LeftOut):
                    yield found
                elif left is not None:
                    left.append(found)

        for result in self._screener.screen(studies()):
            yield ShownResult.model_construct(**dict(result))


class ShownResult(Result):
    """A result that a notebook shows with its heatmap."""

    def _repr_html_(self) -> str:
        return _result_html(self)


def load_model(
    model: str | Path,
    *,
    heatmaps: Heatmaps = "likely",
    map_method: MapMethod | None = None,
    workers: int | None = None,
) -> Model:
    """Load a starter by name, or a model folder. Raises ModelError."""
    return Model(model, heatmaps=heatmaps, map_method=map_method, workers=workers)


def screen(
    sources: Sources,
    *,
    model: str | Path | None = None,
    kind: Kind | None = None,
    units: Units | None = None,
    heatmaps: Heatmaps = "likely",
    map_method: MapMethod | None = None,
) -> Results:
    """Screen each study with the given model, or with the starter for its kind."""
    loaded = Model(model, heatmaps=heatmaps, map_method=map_method)
    try:
        return loaded.screen(sources, kind=kind, units=units)
    finally:
        loaded.close()


def _result_html(result: Result) -> str:
    from lunglens.reports.notebook import result_html

    return result_html(result)


def _find(
    sources: Any, kind: Kind | None, units: Units | None, workers: Workers
) -> Iterator[Study | Rejected | LeftOut]:
    single = isinstance(sources, str | os.PathLike | np.ndarray) or hasattr(sources, "iterall")
    # Paths are searched together, since a scan's files may come one by one. Only a generator's
    # array or data set ends the search, so that its result need not wait.
    is_lazy = not isinstance(sources, list | tuple)
    gathered: list[Any] = []
    for source in [sources] if single else sources:
        gathered.append(source)
        if is_lazy and not _is_path(source):
            yield from _in_order(gathered, kind, units, workers)
            gathered = []
    yield from _in_order(gathered, kind, units, workers)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _in_order(
    sources: list[Any], kind: Kind | None, units: Units | None, workers: Workers
) -> Iterator[Study | Rejected | LeftOut]:
    places = [place for place, source in enumerate(sources) if _is_path(source)]
    search = Search([Path(sources[place]) for place in places], kind, workers)
    on_disk = ((places[index], found) for index, found in search.by_input())
    in_memory = (
        (place, found)
        for place, source in enumerate(sources)
        if not _is_path(source)
        for found in _from_memory(source, kind, units)
    )
    return (found for _, found in merge(on_disk, in_memory, key=lambda pair: pair[0]))


def _from_memory(
    source: Any, kind: Kind | None, units: Units | None
) -> Iterator[Study | Rejected | LeftOut]:
    if not isinstance(source, np.ndarray):
        yield (found := read.study_from_dataset(source, kind=kind))
        if isinstance(found, LeftOut):
            yield no_study(found.source, found)
        return
    try:
        yield read.study_from_array(source, kind=kind, units=units)
    except ReadError as error:
        yield failed(ARRAY_SOURCE, error)
