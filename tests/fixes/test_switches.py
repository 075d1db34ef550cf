"""Guesses, and the switches that ship."""

import pytest

from orchestrator.fixes.guesses import read_guess
from orchestrator.fixes.switches import read_switches


@pytest.mark.parametrize(
    ("typed", "kept", "package"),
    [
        ("A=1 env:b='x y' keras==3.4", "env:A=1 env:b='x y' keras==3.4", ""),
        ("tf.config.optimizer.set_jit(True)", "tf.config.optimizer.set_jit(True)", "tensorflow"),
        ("torch.backends.mkldnn.enabled = False", "torch.backends.mkldnn.enabled = False", "torch"),
        ("ruamel.yaml==0.17", "ruamel.yaml==0.17", ""),
    ],
)
def test_a_guess_reads_the_same_once_it_is_stored(typed, kept, package):
    guess = read_guess(typed)
    assert (str(guess), guess.package, read_guess(kept)) == (kept, package, guess)


def test_every_known_switch_says_what_else_it_changes_and_where_it_is_from():
    switches = [switch for file in read_switches([]) for switch in file.switch]
    assert len(switches) > 30
    assert all(each.side_effects and each.source for each in switches)
