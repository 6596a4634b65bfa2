"""Student's interval, against the published table."""

import math
import statistics

import pytest

from envrig_common.intervals import t_interval

# The upper critical values at 0.975, by degrees of freedom. The last is the normal one.
PUBLISHED = {1: 12.706, 2: 4.303, 3: 3.182, 5: 2.571, 10: 2.228, 30: 2.042, 100: 1.984}
PUBLISHED |= {100_000: 1.960}


@pytest.mark.parametrize(("freedom", "quantile"), PUBLISHED.items())
def test_the_interval_spans_the_published_number_of_standard_errors(freedom, quantile):
    values = range(freedom + 1)
    mean, error = freedom / 2, statistics.stdev(values) / math.sqrt(len(values))
    low, high = t_interval(values)
    assert [(mean - low) / error, (high - mean) / error] == pytest.approx([quantile] * 2, abs=5e-4)


def test_one_value_has_no_interval():
    assert t_interval([0.5]) is None
