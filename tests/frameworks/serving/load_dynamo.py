"""Run in Dynamo's environment: a resource through its models, and its commands' parsers."""

import json
import sys
from unittest.mock import MagicMock

# Its worker's parser takes four defaults from TensorRT-LLM, whose wheel needs a GPU.
sys.modules["tensorrt_llm"] = sys.modules["tensorrt_llm.llmapi"] = MagicMock()
sys.modules["dynamo.planner.connectors.base"] = MagicMock()  # its models need none of the planner
for name in ("global_planner", "kubernetes", "virtual"):
    sys.modules[f"dynamo.planner.connectors.{name}"] = MagicMock()


def unknown_keys(model):
    """Its models keep those, where a cluster would drop them."""
    if isinstance(model, list):
        return [key for each in model for key in unknown_keys(each)]
    if not hasattr(model, "model_extra"):
        return []
    return [*model.model_extra, *unknown_keys(list(vars(model).values()))]


def parsed(module, arguments):
    if module == "dynamo.trtllm":
        from dynamo.trtllm.args import parse_args

        return vars(parse_args(arguments))
    from dynamo.frontend.main import parse_args

    sys.argv[1:] = arguments
    return vars(parse_args()[0])


if __name__ == "__main__":
    from dynamo.profiler.utils.config import Config, get_main_container

    resource = Config.model_validate_json(sys.argv[1], strict=True)
    containers = map(get_main_container, resource.spec.components)
    found = [parsed(each.command[-1], each.args) for each in containers]
    print("\n" + json.dumps({"parsed": found, "unknown": unknown_keys(resource)}, default=str))
