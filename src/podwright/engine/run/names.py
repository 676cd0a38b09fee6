"""The files in a run's folder. Reports read them too, without the [train] extra."""

RUN_VERSION = 1
RUN, TOKENS, PIXELS, METRICS = "run.json", "tokens.bin", "pixels.bin", "metrics.jsonl"
CHECKPOINTS, TABLE = "checkpoints", "runs.csv"
ADAPTER, BASE = "adapter", "base"  # beside merged weights; of an adapter on fresh weights
PREDICTED = "predicted.json"  # the plan of the latest command
