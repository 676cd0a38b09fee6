"""Run in torchtitan's own environment: load each module that is named, and print what it builds."""

import json
import sys
from itertools import chain

import torch
import torch.distributed.pipelining

# It is written for a newer torch than the CPU build. Loading a config calls none of this.
torch.distributed.pipelining.__getattr__ = lambda name: None


def loaded(module, chips):
    from torchtitan.config.loader import ConfigLoader
    from torchtitan.distributed.parallelism_context import DistributedTopology, ParallelismContext

    config = ConfigLoader().load(["--module", module, "--config", "plan"])
    topology = DistributedTopology(world_size=chips)
    dims = ParallelismContext.from_config(config.parallelism, topology, dump_folder=".")
    with torch.device("meta"):
        model = config.model.build()
    stages = config.parallelism.pipeline_parallel_module_fqns_per_model_part or [[]]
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
    print(json.dumps([loaded(module, int(sys.argv[1])) for module in sys.argv[2:]]))
