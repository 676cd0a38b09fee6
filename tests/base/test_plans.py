from pathlib import Path

import pytest

import podwright
from podwright.base.errors import InputError


def test_a_plan_of_another_kind_names_the_command_that_opens_it(tmp_path: Path):
    trained, served = tmp_path / "train.json", tmp_path / "serve.json"
    podwright.estimate("gpt2", "1xh100", seq_len=128, batch=1).save(trained)
    podwright.plan_serving("gpt2", "1xh100").save(served)
    with pytest.raises(InputError, match=r"is a serving plan.*`podwright serving --plan`"):
        podwright.estimate(plan=served)
    with pytest.raises(InputError, match=r"is a training plan.*`podwright estimate --plan`"):
        podwright.plan_serving(plan=trained)
    assert podwright.estimate(plan=trained).model == podwright.plan_serving(plan=served).model
