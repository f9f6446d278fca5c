from tests.screening.spot import model  # noqa: F401
