import math

import pytest

from uqjobs.analysis.text.wording import column_decimals, listing, number, plus_minus


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (3.14159, "3.14"),
        (-0.0123456, "−0.0123"),
        (1430.4, "1430"),
        (1.234e6, "1.23e6"),
        (2e-9, "2.00e−9"),
        (math.nan, "–"),
    ],
)
def test_numbers_have_three_digits(value, text):
    assert number(value) == text


@pytest.mark.parametrize(
    ("scores", "texts"),
    [
        ([(3.0512, 0.021), (1.04e6, 20488)], ["3.05 ± 0.02", "1.04e6 ± 2.0e4"]),
        ([(-1.2034, 0.004)], ["−1.203 ± 0.004"]),
        ([(-0.0001, 0.05), (1.2, 0.05)], ["0.000 ± 0.050", "1.200 ± 0.050"]),
        ([(0.00031, 0.00002), (math.inf, math.nan)], ["0.000310 ± 0.000020", "∞"]),
    ],
)
def test_a_column_shares_its_decimals(scores, texts):
    decimals = column_decimals(*zip(*scores, strict=True))
    assert [plus_minus(*score, decimals) for score in scores] == texts


def test_lists():
    assert [listing("abcde"[:count], limit=3) for count in (1, 2, 3, 5)] == [
        "a",
        "a and b",
        "a, b and c",
        "a, b and 3 more",
    ]
