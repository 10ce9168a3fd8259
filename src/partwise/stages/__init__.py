"""Optional steps that may follow any proposer."""
