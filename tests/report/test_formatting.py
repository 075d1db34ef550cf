import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.verdicts import Timing
from orchestrator.report.formatting import (
    format_estimate,
    format_interval,
    format_megabytes,
    format_ratio,
    format_seconds,
)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (4.26e-8, "42.6 ns"),
        (1.234e-4, "123 µs"),
        (9.997e-4, "1.00 ms"),
        (-0.0125, "−12.5 ms"),
        (1234.5, "1,234 s"),
        (None, "–"),
    ],
)
def test_seconds_get_their_unit(seconds, text):
    assert format_seconds(seconds) == text


def test_megabytes_show_no_sign_of_nothing():
    shown = [format_megabytes(value, signed=True) for value in (-0.01, 0.44, -1713.2)]
    assert shown == ["0.0 MB", "+0.4 MB", "−1,713 MB"]


@pytest.mark.parametrize(
    ("ratio", "low", "high", "text"),
    [
        (1.3142, 1.281, 1.344, "1.31× (1.28–1.34)"),
        (6.712, 6.41, 7.03, "6.7× (6.4–7.0)"),
        (32.4, 29.1, 36.2, "32× (29–36)"),
        (0.0312, 0.0291, 0.0334, "0.031× (0.029–0.033)"),
        (1.06, 1.003, 1.12, "1.060× (1.003–1.120)"),
        (1.052, 1.03, 1.07, "1.052× (1.030–1.070)"),
        (1.03, 1.01, 1.0512, "1.030× (1.010–1.051)"),
        (1.001, 0.998, 1.004, "1.00× (1.00–1.00)"),
        (2.2595, 2.2e-6, 2.2e6, "2.3× (0–∞)"),
        (1.443, 0.0052, 449.19, "1.44× (0.0052–449)"),
        (4.0, 1.004, 15.9, "4.0× (1.004–16)"),
        (1.5, None, None, "1.50×"),
    ],
)
def test_digits_suit_the_interval_and_the_verdict(ratio, low, high, text):
    assert format_estimate(Timing(verdict="inconclusive", ratio=ratio, low=low, high=high)) == text


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.integers(8_500, 12_000), st.integers(1, 1500), st.sampled_from([0.02, 0.05, 0.1]))
def test_the_digits_shown_give_the_same_verdict(middle, reach, threshold):
    def verdict(ratio, low, high):
        if low > 1 and ratio > 1 + threshold:
            return "slower"
        if high < 1 and ratio < 1 / (1 + threshold):
            return "faster"
        return "same" if 1 / (1 + threshold) < low and high < 1 + threshold else "inconclusive"

    ratio, low, high = ((middle + step + 0.3) / 10_000 for step in (0, -reach, reach))
    timing = Timing(verdict="same", ratio=ratio, low=low, high=high, threshold=threshold)
    shown = map(float, [format_ratio(timing).rstrip("×"), *format_interval(timing).split("–")])
    assert verdict(*shown) == verdict(ratio, low, high)
