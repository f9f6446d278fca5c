"""Opening, checking and sealing a model folder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from pydantic import ValidationError

from lunglens.errors import ModelError
from lunglens.models.migrations import from_version_1
from lunglens.models.spec import FORMAT_VERSION, ModelSpec
from lunglens.ood.file import DetectorFile
from lunglens.result import ModelRef
from lunglens.system.storage import write_atomically

SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
STARTERS = Path(__file__).parent / "starters"


@dataclass(frozen=True)
class ModelFolder:
    """A model folder whose files have been checked against their hashes."""

    path: Path
    spec: ModelSpec
    sha256: str  # of model.json, which holds the hashes of all else

    @property
    def ref(self) -> ModelRef:
        return ModelRef(name=self.spec.name, sha256=self.sha256)

    @property
    def detector_file(self) -> DetectorFile | None:
        if (record := self.spec.ood_detector) is None:
            return None
        if record.file not in self.spec.files:
            raise ModelError(f"{self.path}: {record.file} is missing. Copy the model folder again.")
        return DetectorFile(self.path / record.file, self.spec.files[record.file], record.threshold)


def starter_names() -> list[str]:
    """Return the names of the models that ship in the package."""
    return sorted(spec.parent.name for spec in STARTERS.glob(f"*/{SPEC_FILE}"))


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_model(model: str | Path) -> ModelFolder:
    """Open a starter by its name, a model folder, or a training run that holds one."""
    path = _locate(model)
    text = (path / SPEC_FILE).read_bytes()
    spec = _parse(text, path / SPEC_FILE)
    for name, expected in spec.files.items():
        if not (path / name).is_file():
            raise ModelError(f"{path}: {name} is missing. Copy the model folder again.")
        if file_sha256(path / name) != expected:
            raise ModelError(f"{path}: {name} is damaged or changed. Copy the model folder again.")
    return ModelFolder(path, spec, hashlib.sha256(text).hexdigest())


def read_spec(path: Path) -> ModelSpec:
    """Read a folder's model.json without checking its other files."""
    return _parse((path / SPEC_FILE).read_bytes(), path / SPEC_FILE)


def seal(path: Path, spec: ModelSpec) -> ModelFolder:
    """Write model.json into a folder, with the hashes of the files that it now holds."""
    files = {
        file.relative_to(path).as_posix(): file_sha256(file)
        for file in sorted(path.rglob("*"))
        if file.is_file() and file != path / SPEC_FILE
    }
    sealed = spec.model_copy(update={"files": files})
    write_atomically(path / SPEC_FILE, sealed.model_dump_json(indent=1) + "\n")
    return ModelFolder(path.resolve(), sealed, file_sha256(path / SPEC_FILE))


def _locate(model: str | Path) -> Path:
    if model in starter_names():
        return STARTERS / model
    for path in (Path(model), Path(model) / "model"):
        if (path / SPEC_FILE).is_file():
            return path.resolve()
    raise ModelError(
        f"{model}: no such model. Give a folder that holds {SPEC_FILE}, "
        f"or one of: {', '.join(starter_names())}."
    )


def _parse(text: bytes, file: Path) -> ModelSpec:
    try:
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{file}: format version {fields['format_version']} is newer than this LungLens "
                f"reads ({FORMAT_VERSION}). Upgrade LungLens."
            )
        if fields["format_version"] == 1:
            fields = from_version_1(fields)
        spec = ModelSpec.model_validate(fields)
    except (ValidationError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{file} is not a valid model description: {error}") from error
    for name in spec.files:
        path = PureWindowsPath(name)  # which takes both kinds of slash, and knows drives
        if path.anchor or ".." in path.parts:
            raise ModelError(f"{file} names a file outside its folder: {name!r}.")
    return spec
