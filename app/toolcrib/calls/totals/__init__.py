"""What earlier calls add up to: `total`, `count`, `held` and `ran`."""
