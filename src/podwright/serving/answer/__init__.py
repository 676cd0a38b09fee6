"""A fleet with its latencies, ranges and costs."""
