"""What each method of fine-tuning sends through the model, and through a frozen one."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from podwright.base.records import Record
from podwright.model.options import BasePrecision
from podwright.model.spec import ModelSpec
from podwright.training.options import Method


class Needs(NamedTuple):
    """For each sample of a batch."""

    title: str
    sequences: int = 1  # that go forward and backward
    frozen_passes: int = 0  # of as many sequences, forward only


# As the trainers of TRL 1.21 and LLaMA-Factory 0.9.5 run them. KTO estimates its KL term on a
# mismatched completion, which both the model and its reference read without gradients.
NEEDS: dict[Method, Needs] = {
    "sft": Needs("Supervised fine-tuning"),
    "dpo": Needs("DPO", sequences=2, frozen_passes=1),
    "orpo": Needs("ORPO", sequences=2),
    "simpo": Needs("SimPO", sequences=2),
    "kto": Needs("KTO", frozen_passes=3),
    "reward": Needs("Reward modelling", sequences=2),
}
# These differ only in the formula of the loss.
Variant = Literal["ipo", "cpo"]
PRICED_AS: dict[Variant, Method] = {"ipo": "dpo", "cpo": "simpo"}


@dataclass(frozen=True, kw_only=True)
class Teacher(Record):
    model: ModelSpec
    precision: BasePrecision | None = None  # of its weights; None: the run's own


def scoring(model: ModelSpec) -> ModelSpec:
    """A reward model has one score in place of the vocabulary's logits."""
    head = replace(model.decoder.head, vocabulary=1, tied=False, bias=False)
    return replace(model, towers=(replace(model.decoder, head=head),))
