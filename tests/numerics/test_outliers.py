"""The treatment of gross outliers in a numeric column."""

import numpy as np
import pytest

from coarsenrank.numerics.outliers import OutlierLimit

CLEAN_COLUMNS = {
    "normal": lambda random, size: random.normal(4, 0.5, size),
    "ratings": lambda random, size: random.integers(1, 6, size) * 1.0,
    "prices": lambda random, size: random.lognormal(3, 1, size).round(2),
    "review_counts": lambda random, size: np.floor(random.lognormal(1, 2, size)),
    "rare_flag": lambda random, size: (random.random(size) < 0.02) * 1.0,
    "discounts": lambda random, size: (random.random(size) < 0.1) * random.uniform(0, 50, size),
}


def shrink_outliers(values):
    return OutlierLimit.from_values(values).shrink_outliers(values)


@pytest.mark.parametrize("size", [10, 200, 5000])
@pytest.mark.parametrize("name", CLEAN_COLUMNS)
def test_clean_and_skewed_columns_are_rarely_changed(name, size):
    columns = (CLEAN_COLUMNS[name](np.random.default_rng(seed), size) for seed in range(100))
    assert sum((shrink_outliers(values) != values).any() for values in columns) <= 3


@pytest.mark.parametrize("placeholder", [999_999, -999_999])
@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("name", ["normal", "ratings", "prices"])
def test_placeholders_become_the_median_and_are_counted(name, count, placeholder):
    values = CLEAN_COLUMNS[name](np.random.default_rng(0), 1000)
    values[:count], values[-1] = placeholder, np.nan
    expected = np.where(values == placeholder, np.nanmedian(values), values)
    np.testing.assert_array_equal(shrink_outliers(values), expected)
    assert OutlierLimit.from_values(values).count_outliers(values) == count


def test_result_is_continuous_in_an_outlier():
    values = np.random.default_rng(0).normal(size=200)
    results = [shrink_outliers(np.append(values, outlier)) for outlier in np.arange(0, 30, 0.02)]
    assert np.abs(np.diff(results, axis=0)).max() < 0.2
    assert results[-1][-1] == np.median(np.append(values, 30))


@pytest.mark.parametrize("values", [[], [np.nan], [7.0], [7.0, 7.0], [1.0, 1e9], [1.0, 2.0, 50.0]])
def test_tiny_samples_are_unchanged(values):
    np.testing.assert_array_equal(shrink_outliers(np.array(values)), values)
