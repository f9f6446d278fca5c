"""Reading a result that an earlier version stored, in a journal or in the server's store."""

import json

from lunglens.decide.decision import Ruling, describe
from lunglens.labels import propose_schema
from lunglens.result import UNSCORED_HEADLINES, Result

CAUSES = ["pneumonia", "covid"]  # which the starters cannot separate


def result_from_version_1(text: str) -> Result:
    """Add the triage, score and words, which follow from the labels that the result names."""
    fields = json.loads(text)
    if headline := UNSCORED_HEADLINES.get(fields["status"]):
        return Result(**fields, triage="not-screened", headline=headline)
    left, probabilities = fields["possible"], fields["probabilities"]
    # A test or a vote lists only the labels that it left.
    schema = propose_schema(list(probabilities or (["normal", *left] if left == CAUSES else left)))
    together = set(CAUSES) <= set(schema.names) and len(set(CAUSES) & set(left)) != 1
    groups = [[name] for name in schema.names if not (together and name in CAUSES)]
    ruling = Ruling(left, fields["most_likely"], fields["reason"])
    decision = describe(schema, ruling, probabilities, groups + [CAUSES] * together, partial=False)
    return Result(**fields | decision._asdict())
