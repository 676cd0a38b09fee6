"""What launches a plan in another framework."""
