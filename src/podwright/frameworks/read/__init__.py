"""Other frameworks' launch configurations, read as text and never run."""
