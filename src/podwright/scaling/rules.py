"""The constants of repeated data, of the batch and of a shape."""

from functools import cache

from podwright.base.files import packaged_toml, unversioned
from podwright.profile.constants import CONSTANTS_VERSION, Constant


@cache
def rule(name: str) -> float:
    content = packaged_toml("podwright.scaling", "rules.toml")
    return Constant(
        **unversioned("constants", CONSTANTS_VERSION, content, "rules.toml")[name]
    ).value
