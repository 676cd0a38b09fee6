"""`plan_rl`."""

from typing import TYPE_CHECKING, Unpack

from podwright.api.public import Model, On, public
from podwright.base.errors import InputError
from podwright.profile.options import ProfileOption
from podwright.rl.options import RlOptions

if TYPE_CHECKING:
    from podwright.rl.result import RlPlans


@public()
def plan_rl(
    model: Model, on: On, *, profile: ProfileOption = None, **options: Unpack[RlOptions]
) -> "RlPlans":
    """The fastest ways to generate and to train on one cluster, under GRPO, DAPO or PPO.

    Nothing that changes learning is chosen unasked. Raises `NoPlanError` if nothing fits.
    """
    from podwright.hardware.load import is_local, load_cluster
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.rl.planning import rl_plans
    from podwright.rl.question import question_from

    if is_local(on):
        raise InputError("Reinforcement learning is not planned on local. Give --on like 8xh100.")
    cluster = load_cluster(
        on, chips_per_node=options.get("chips_per_node"), network_gbps=options.get("network")
    )
    return rl_plans(question_from(load_model(model), cluster, options, load_profile(profile)))
