"""Print what TRL's and Axolotl's own parsers make of exports. It runs beside those packages."""

import json
import sys
from importlib import import_module
from pathlib import Path

import torch
import yaml
from axolotl.utils.config import prepare_plugins, validate_config
from axolotl.utils.dict import DictDefault
from axolotl.utils.schemas import config as schema
from transformers import TrainingArguments

# Their checks after parsing need a GPU, DeepSpeed and torchao.
schema.is_fp8_available = lambda: True
TrainingArguments.__post_init__ = lambda self: None
TrainingArguments.device = torch.device("cpu")
H100 = {"bf16": True, "tf32": True, "fp8": True, "n_gpu": 8, "compute_capability": "sm_90"}


def by_trl(argv):
    parser = import_module(argv[0]).make_parser()
    _, training, model, _ = parser.parse_args_and_config(argv[1:])
    size, steps = training.per_device_train_batch_size, training.gradient_accumulation_steps
    rank = model.lora_r if model.use_peft else None
    return [training.max_length, size, steps, training.activation_checkpointing, rank]


def by_axolotl(text):
    stated = yaml.safe_load(text)
    prepare_plugins(config := DictDefault(stated))
    config = validate_config(config, H100, {"torch_version": "2.13.0"})
    assert set(stated) - {"model_type"} <= set(config), set(stated) - set(config)
    sizes = [config.sequence_len, config.micro_batch_size, config.gradient_accumulation_steps]
    return [*sizes, config.gradient_checkpointing, config.lora_r]


exports = json.loads(Path(sys.argv[1]).read_text())
found = [by_trl(each) if isinstance(each, list) else by_axolotl(each) for each in exports]
Path(sys.argv[1]).write_text(json.dumps(found))
