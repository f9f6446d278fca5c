import json
from pathlib import Path

from lunglens.audit.schema import Audit

SAMPLE = Path(__file__).parent / "samples/audit-1.json"


def test_every_field_of_version_1_is_still_written():
    text = SAMPLE.read_bytes()
    # A study's index serves the page, and is not stored.
    fields = json.loads(
        text, object_hook=lambda each: each | {"index": 0} if "row" in each else each
    )
    assert json.loads(text).items() <= Audit.model_validate(fields).model_dump(mode="json").items()
