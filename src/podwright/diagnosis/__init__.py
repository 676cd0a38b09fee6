"""What is found about a run that someone already has."""
