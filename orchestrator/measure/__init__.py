"""Plans the rounds of a run and drives the workers.

The machine's speed drifts over time. The sides are measured in pairs, so that the drift cancels
out. It is not left to average out.
"""
