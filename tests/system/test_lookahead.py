from concurrent.futures import Future
from itertools import count

from lunglens.system.lookahead import NO_WORK, in_order


def test_an_item_without_work_draws_none_ahead():
    source = count()
    assert next(in_order(((item, NO_WORK) for item in source), ahead=8)) == (0, None)
    assert next(source) == 1


def test_work_that_is_no_longer_wanted_is_cancelled():
    futures = [Future() for _ in range(3)]
    futures[0].set_result("first")
    values = in_order(enumerate(futures), ahead=2)
    assert next(values) == (0, "first")
    values.close()
    assert [future.cancelled() for future in futures] == [False, True, True]
