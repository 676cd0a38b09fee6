"""What each optimizer keeps for a trained parameter."""

from podwright.profile.stack import Optimizer

MASTER_BYTES = 4
# Adafactor keeps a row and a column for each matrix, which is next to nothing. 8-bit moments have
# a 32-bit scale for 256. Muon and SGD keep one momentum.
MOMENT_BYTES: dict[Optimizer, float] = {
    "adamw": 8,
    "adamw-bf16": 4,
    "adamw-8bit": 2 * (1 + 4 / 256),
    "adafactor": 0,
    "muon": 4,
    "sgd": 4,
}
