"""Plans rounds and drives the workers. Drift is cancelled by pairing, not averaged away."""
