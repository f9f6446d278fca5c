"""The examples and pixels that training is given."""
