"""Optional dependencies, and what to say when they are missing."""

from importlib.util import find_spec

from podwright.base.errors import InputError


def require_engine() -> None:
    from importlib.metadata import version

    _require([name for name in ("torch", "safetensors", "tokenizers") if not find_spec(name)])
    # Installed without the extra, it would fail later, and on a file that is not to blame.
    if not (found := version("tokenizers")).startswith("0."):
        _require([f"a tokenizers below 1.0 (this is {found})"])


def require_pillow() -> None:
    _require([] if find_spec("PIL") else ["pillow"])


def _require(missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"This needs {', '.join(missing)}, which the [train] extra brings. "
            'In Podwright\'s folder, run: pip install ".[train]"'
        )
