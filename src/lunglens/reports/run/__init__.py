"""The output folder and terminal table of a screening run."""
