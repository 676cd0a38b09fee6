from podwright.hardware.load import load_cluster
from podwright.model.load import load_model
from podwright.profile.profile import default_profile
from podwright.profile.serving import find_serving_stack
from podwright.serving.cost.precision import precisions_for
from podwright.serving.replica import Replica, ReplicaLayout

PROFILE = default_profile()


def replica(model, chip="h100", *, weights=None, cache=None, speculation=None, **degrees):
    """Under vLLM, on as many chips as the degrees take."""
    model = load_model(model) if isinstance(model, str) else model
    layout, stack = ReplicaLayout(**degrees), find_serving_stack("vllm")
    cluster = load_cluster(f"{layout.chips}x{chip}")
    return Replica(
        model=model,
        cluster=cluster,
        layout=layout,
        precisions=precisions_for(model, cluster.chip, stack, weights, cache),
        stack=stack,
        max_batch=256,
        max_batch_tokens=8192,
        memory_utilization=0.9,
        speculation=speculation,
    )
