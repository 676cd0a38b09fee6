"""What a user asks: the options, the chips and the traffic."""
