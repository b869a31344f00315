"""Token estimates, prices and the spending cap."""
