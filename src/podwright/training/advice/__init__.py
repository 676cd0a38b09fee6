"""What limits a run, and the changes that would help."""
