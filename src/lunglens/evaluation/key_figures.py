"""The earlier names of what `key_metrics` holds."""

from lunglens.evaluation.key_metrics import ACCURACY, MACRO_F1, against_rest
from lunglens.evaluation.key_metrics import key_metrics as key_figures

__all__ = ["ACCURACY", "MACRO_F1", "against_rest", "key_figures"]
