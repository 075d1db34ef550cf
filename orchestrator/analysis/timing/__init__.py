"""Is it slower? Rounds are the unit of evidence, and "inconclusive" is an answer."""
