"""What a question says of a model's inputs: their lengths, and any images."""

from collections.abc import Iterator
from dataclasses import replace
from math import isqrt

from podwright.base.errors import InputError
from podwright.base.options import Size, checked_whole
from podwright.base.units import parse_size
from podwright.base.words import plural
from podwright.model.pipeline import output_in_words, sized
from podwright.model.spec import AnyAttention, Block, Dense, Experts, Mlp, ModelSpec, Norm, Tower
from podwright.model.towers import image_tokens, lengths

MAX_SEQ_LEN = 2**24
MAX_IMAGES = 4096
MAX_IMAGE_SIDE = 8192
MAX_PREDICTION_LAYERS = 15
TEXT_ONLY = "Only the language model is counted: --images N adds the vision tower."


def with_inputs(
    model: ModelSpec,
    *,
    target_len: Size | None = None,
    images: Size | None = None,
    image_size: Size | None = None,
    frames: Size | None = None,
    prompt_tokens: Size | None = None,
    mtp: Size | None = None,
) -> ModelSpec:
    """The model with these sizes written into its towers. One that it has no use for is refused."""
    if images is not None:
        if model.unread_vision:
            raise InputError(
                f"--images needs the vision tower of {model.name}, which cannot be read: "
                f"{model.unread_vision} Without --images, the language model is counted alone."
            )
        if model.vision is None:
            raise meaningless(model, "--images", "has no vision tower beside a language model")
        count = parse_size(images, "--images", most=MAX_IMAGES)
        first = model.towers[0] if model.images else model.vision
        notes = tuple(note for note in model.notes if note != TEXT_ONLY)
        model = replace(model, towers=(first, model.decoder), images=count, notes=notes)
    if model.pipeline:
        model = sized(model, image_size, frames, prompt_tokens)
    elif frames is not None or prompt_tokens is not None:
        flag = "--prompt-tokens" if frames is None else "--frames"
        raise meaningless(model, flag, "is no diffusion model")
    elif image_size is not None:
        first, *rest = model.towers
        if "image_size" not in model.inputs:
            why = "is given no --images" if model.vision else "reads no images"
            raise meaningless(model, "--image-size", why)
        side = parse_size(image_size, "--image-size", most=MAX_IMAGE_SIDE)
        model = replace(model, towers=(_for_images_of(side, first), *rest))
    if target_len is not None:
        if "target_len" not in model.inputs:
            raise meaningless(model, "--target-len", "is no encoder-decoder")
        length = parse_size(target_len, "--target-len", most=MAX_SEQ_LEN, binary=True)
        model = replace(model, towers=(model.towers[0], replace(model.decoder, length=length)))
    if mtp is not None:
        if model.kind != "decoder":
            raise meaningless(model, "--mtp", "is no decoder")
        model = predicting(model, checked_whole(mtp, "--mtp", 0, MAX_PREDICTION_LAYERS))
    return model


def predicting(model: ModelSpec, layers: int) -> ModelSpec:
    """With that many layers of multi-token prediction trained, each through the head."""
    tower, trained = model.decoder, model.decoder.head.predictions - 1
    tower = replace(tower, blocks=tower.blocks[: len(tower.blocks) - trained])
    added = (model.prediction_layers[:1] or (prediction_block(tower),)) * layers if layers else ()
    tower = replace(
        tower, blocks=tower.blocks + added, head=replace(tower.head, predictions=1 + layers)
    )
    return replace(model, towers=(*model.towers[:-1], tower))


def prediction_block(tower: Tower) -> Block:
    """The tower's last attention and MLP, between a join of two normed inputs and a norm."""
    branches = [branch for block in reversed(tower.blocks) for branch in block.branches]
    attending, feeding = (
        next((branch for branch in branches if isinstance(branch.mixer, kinds)), branches[0])
        for kinds in (AnyAttention, Mlp | Experts)
    )
    join = Dense(inputs=2 * tower.width, outputs=tower.width)
    first = replace(
        attending, side=(join, *attending.side), vectors=attending.vectors + 2 * tower.width
    )
    return Block(branches=(first, replace(feeding, sum_norm=Norm())))


def fixed_length(model: ModelSpec) -> int | None:
    """Of the input, where it follows from the size of an image or a clip."""
    return None if model.images else model.towers[0].length


def inputs_kept(old: ModelSpec, new: ModelSpec) -> dict[str, Size | None]:
    """The sizes that were written into `old`, where they mean the same for `new`."""
    if (was := old.pipeline) and new.pipeline:
        are_clips = was.frames_per_s and new.pipeline.frames_per_s
        frames = was.frames if are_clips else None
        return {"image_size": f"{was.width}x{was.height}", "frames": frames}
    kinds = {old.kind, new.kind}
    return {
        "target_len": old.decoder.length if kinds == {"encoder-decoder"} else None,
        "images": old.images if old.images and new.vision else None,
        "image_size": image_side(old.decoder) if kinds == {"vision model"} else None,
    }


def ways_to_shrink(model: ModelSpec) -> str:
    """Advice for a run whose activations do not fit."""
    if model.pipeline and model.pipeline.frames > 1:
        return "lower --image-size or --frames"
    if model.kind == "vision model" or model.pipeline:
        return "lower --image-size"
    if fixed_length(model):
        return "shorten --target-len"
    return "shorten the sequence" + (" or give fewer --images" if model.images else "")


def seq_len_for(model: ModelSpec, seq_len: Size | None) -> int:
    """Also checks that the model has every other length that it needs."""
    if model.kind == "encoder-decoder" and model.decoder.length is None:
        raise InputError(
            f"{model.name} is an encoder-decoder, and the length of what it writes is missing. "
            "Give it like --target-len 128."
        )
    if fixed := fixed_length(model):
        if seq_len is not None:
            cure = " or give --image-size" if "image_size" in model.inputs else ""
            raise InputError(
                f"--seq-len means nothing for {model.name}, whose input has {fixed:,} positions. "
                f"Leave it out{cure}."
            )
        return fixed
    if seq_len is None:
        raise InputError("The sequence length is missing. Give it like --seq-len 8k.")
    return parse_size(seq_len, "--seq-len", most=MAX_SEQ_LEN, binary=True)


def inputs_in_words(model: ModelSpec, batch: int, seq_len: int) -> str:
    """As in '8 pairs × (512 + 128)'. Its product counts the tokens."""
    first, kind = model.towers[0], model.kind
    if model.pipeline:
        return f"{output_in_words(model.pipeline, batch)} × {seq_len:,}"
    if model.images:
        each = image_tokens(model) // model.images
        return (
            f"{plural(batch, 'sequence')} × ({seq_len:,} + {model.images:,} × {each:,} of an image)"
        )
    if kind == "encoder-decoder":
        return f"{plural(batch, 'pair')} × ({seq_len:,} read + {model.decoder.length:,} written)"
    if first.patch_side:
        side = first.patch_side * round((seq_len - first.embedding.class_tokens) ** 0.5)
        return f"{plural(batch, 'image')} of {side} pixels a side × {seq_len:,}"
    return f"{plural(batch, 'sequence')} × {seq_len:,}"


def samples_name(model: ModelSpec) -> str:
    """Of a model whose samples have a size in pixels."""
    return "clips" if model.pipeline and model.pipeline.frames > 1 else "images"


def length_notes(model: ModelSpec, seq_len: int) -> Iterator[str]:
    towers = zip(model.towers, lengths(model, seq_len), strict=True)
    longest = max((length for tower, length in towers if tower.embedding.vocabulary), default=0)
    if model.context_length and longest > model.context_length:
        yield f"{longest:,} tokens are more than the model's context of {model.context_length:,}."


def image_side(tower: Tower) -> int | None:
    """In pixels, of the square that the tower's patches cover."""
    patches = (tower.length or 0) - tower.embedding.class_tokens
    return tower.patch_side * isqrt(patches) if tower.patch_side else None


def _for_images_of(side: int, tower: Tower) -> Tower:
    """Learned positions are interpolated, so the weights stay as they are."""
    patch_side = tower.patch_side or 1
    least = patch_side * round(max(tower.head.pool, 1) ** 0.5)
    if side < least:
        raise InputError(f"--image-size {side} is less than one patch. Give {least} or more.")
    side -= side % least  # patches are pooled in whole squares
    return replace(tower, length=(side // patch_side) ** 2 + tower.embedding.class_tokens)


def meaningless(model: ModelSpec, flag: str, why: str) -> InputError:
    return InputError(f"{flag} means nothing for {model.name}, which {why}. Leave it out.")
