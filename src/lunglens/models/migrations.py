"""Reading the model.json of an earlier format. The folder itself is never rewritten."""

from typing import Any

from lunglens.labels import propose_schema

# The only labels that version 1 took for no finding.
CLEAR_IN_VERSION_1 = {
    "normal",
    "non-covid",
    "negative",
    "healthy",
    "no finding",
    "control",
    "clear",
}


def from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of version 2, which has a label schema and other names for some."""
    fields = fields | {"format_version": 2, "label_schema": propose_schema(fields["labels"])}
    if detector := fields.pop("guard", None):
        fields["ood_detector"] = detector | {"file": "guard.safetensors"}
    for test in fields.get("calibration", {}).get("separations", ()):
        test["separable"] = test.pop("told_apart")
        test["by_proxy_labels"] = test.pop("by_partial_labels", False)
    if fields["kind"] != "xray" and CLEAR_IN_VERSION_1.isdisjoint(fields["labels"]):
        # Such a model averaged all slices and shifted its first label, and was calibrated so.
        rule = fields["scan"] = fields.get("scan") or {}
        if rule.get("pooling", "top") == "top":
            rule["pooling"] = "mean"
        if fields["label_schema"].clear_columns.tolist() == [False, True]:
            rule["offset"] = -rule.get("offset", 0)
    return fields
