"""What to buy, commit to, rent or send to an API, for all of a site's workloads."""
