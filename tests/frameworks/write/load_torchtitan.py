"""Run in torchtitan's own environment: load each module that is named, and print what it builds."""

import json
import sys
from itertools import chain
from unittest.mock import patch

import torch
from torchtitan.config import ConfigManager
from torchtitan.distributed import ParallelDims


def loaded(module, chips):
    config = ConfigManager().parse_args(["--module", module, "--config", "plan"])
    dims, spec = ParallelDims.from_config(config.parallelism, chips), config.model_spec
    spec.model.update_from_config(config=config)
    with torch.device("meta"):
        model = spec.model.build()
    stages = config.parallelism.module_fqns_per_model_part or [[]]
    for name in chain(*stages):
        model.get_submodule(name)
    torch.distributed.pipelining.schedules.get_schedule_class(
        config.parallelism.pipeline_parallel_schedule
    )
    return {
        "dp": dims.dp_replicate * dims.dp_shard,
        "layers": [sum(name.startswith("layers.") for name in stage) for stage in stages],
        "trained": sum(each.numel() for each in model.parameters() if each.requires_grad),
    }


if __name__ == "__main__":
    # The fp8 converters ask for a Hopper GPU.
    with patch("torchtitan.components.quantization.float8.has_cuda_capability", return_value=True):
        print(json.dumps([loaded(module, int(sys.argv[1])) for module in sys.argv[2:]]))
