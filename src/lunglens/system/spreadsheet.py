"""Keeping text from being run as a formula when a table is opened in a spreadsheet."""

FORMULA_STARTS = ("=", "+", "-", "@")


def spreadsheet_text(value: object) -> str:
    """Return a CSV cell. Text that could start a formula gets a leading apostrophe."""
    if value is None:
        return ""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(FORMULA_STARTS)
    ):
        return f"'{value}"
    return str(value)
