"""Other frameworks' launch configurations, written and read."""
