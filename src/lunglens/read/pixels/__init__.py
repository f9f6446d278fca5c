"""From stored values to a study's units, in any format."""
