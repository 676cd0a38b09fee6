"""What runs and their models take as options. The command line reads this as it starts."""

ONLY_FOR_PLANNING = ("tokens", "chips_per_node", "network", "host_memory", "axis_order")
# The 2017 paper's search (section 6.1). Its penalty had another form than transformers', used here.
DEFAULT_BEAMS, DEFAULT_LENGTH_PENALTY = 4, 0.6
