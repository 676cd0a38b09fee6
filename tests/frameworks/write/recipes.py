"""Plans for the tools that export as recipes."""

LORA = {"lora": 16}
SMALL = "llama-3.2-1b"
SHARED = [
    (SMALL, "8xh100", {"zero": 3, "optimizer": "adamw", "offload": "optimizer"}),
    (SMALL, "2xh100", {"zero": 0, "optimizer": "adamw-bf16", "compile": True}),
    (SMALL, "1xh100", {"precision": "fp32", "attention": "standard"}),
    (SMALL, "8xv100-32gb", {"zero": 2}),
    (SMALL, "8xh100", {"zero": 1, "cp": 4, "loss": "chunked", "packing": True}),
    (SMALL, "1xh100", {**LORA, "offload": "activations", "recompute": "full"}),
    (SMALL, "1xh100", {**LORA, "base_precision": "int8", "lora_targets": "q+v"}),
    (SMALL, "1xh100", {**LORA, "base_precision": "fp4", "lora_trains": "head"}),
    ("qwen3-30b-a3b", "1xh200", {**LORA, "base_precision": "nf4", "lora_targets": "q+o"}),
    (SMALL, "8xh100", {"method": "dpo", "zero": 3}),
    (SMALL, "1xh100", {**LORA, "method": "kto"}),
    (SMALL, "1xh100", {**LORA, "method": "ipo"}),
    (SMALL, "1xh100", {**LORA, "method": "reward"}),
]
PLANS = [
    *((stack, *plan) for stack in ("trl", "axolotl") for plan in SHARED),
    *(("axolotl", SMALL, "1xh100", {**LORA, "method": name}) for name in ("orpo", "simpo")),
    ("axolotl", "qwen3-30b-a3b", "1xh200", {**LORA, "base_precision": "nf4"}),
    ("axolotl", SMALL, "2xh100", {"precision": "fp8", "compile": True}),
]
SIZES = {"seq_len": 2048, "batch": 32, "micro_batch": 2}
