"""Each kind of workload, as its own planner sizes it on a chip."""
