"""What launches a plan for generating images or clips."""
