"""A Hugging Face config.json to a `ModelSpec`, through its family's table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.model.read.assemble import decoder, prediction_layers
from podwright.model.read.encoder_decoders import bart, t5, whisper
from podwright.model.read.encoders import Reading, counted_as, encoder, labels
from podwright.model.read.families import family_settings, family_table, lineage, tables
from podwright.model.read.irregular import IRREGULAR
from podwright.model.read.quantization import quantized, stated_quantization
from podwright.model.read.settings import TOML_WAY_OUT, Settings, is_number
from podwright.model.read.vision import dinov2, resnet, vit
from podwright.model.read.vision_language import with_vision
from podwright.model.spec import Attention, Experts, Mlp, ModelSpec

_TEXT_KEYS = ("text_config", "llm_config", "language_config", "thinker_config.text_config")
NEXT_TOKEN_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# The families of data/towers.toml. Each reader takes the settings and the model's class.
_READERS: dict[str, Callable[[Settings, str], Reading]] = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "distilbert"), encoder),
    **{"t5": t5, "mt5": t5, "bart": bart, "marian": bart, "whisper": whisper},
    **{"vit": vit, "dinov2": dinov2, "resnet": resnet},
}


def model_types() -> list[str]:
    """Every `model_type` of a language model that writes from left to right."""
    return sorted({*tables()["families"], *tables()["wrappers"]})


def other_model_types() -> list[str]:
    """Every other `model_type` that can be read: encoders, encoder-decoders and vision models."""
    return sorted(_READERS)


def read_config(config: Mapping[str, Any], name: str, origin: str) -> ModelSpec:
    """`origin` names the file in messages."""
    model_type = _model_type(config, origin)
    wrapped = model_type not in (*tables()["families"], *_READERS)
    if wrapped:
        family, s = _language_model(config, model_type, origin)
    else:
        family, s = model_type, family_settings(config, model_type, origin)
    if not s.prefix:
        _check_states_its_shape(s, model_type)
    _check_describable(s, family)
    architecture = _architecture(config, origin)
    if family in _READERS:
        reading = _READERS[family](s, architecture)
    else:
        reading = _decoder(s, family, architecture, wrapped=wrapped)
    if reading.kind == "encoder-decoder" and architecture.endswith("ForCausalLM"):
        raise s.error(f"{architecture} is half of an encoder-decoder, which is not supported.")
    model = ModelSpec(
        name=name,
        family=model_type,
        declared_kind=reading.kind,
        towers=reading.towers,
        context_length=reading.context_length,
        scalars=scalars_of(family, s.content),
        notes=(*_notes(s, family), *reading.notes),
        prediction_layers=() if family in _READERS else prediction_layers(s, reading.towers[0]),
    )
    _check_no_foreign_sizes(s, model)
    if wrapped:
        model = with_vision(model, config, origin)
    stated = stated_quantization(config)
    return quantized(model, stated) if stated else model


def scalars_of(family: str, stated: Mapping[str, Any]) -> tuple[tuple[str, float], ...]:
    defaults = tables()["scalars"].get(family, {})
    values = ((key, stated.get(key, default)) for key, default in defaults.items())
    return tuple((key, float(value)) for key, value in values if is_number(value) and value)


def write_config(settings: Mapping[str, Any], family: str) -> dict[str, Any]:
    """Those of `settings` that the family has a key for. Reading it back shows what is lost."""
    keys = family_table(family)["keys"]
    stated = {keys[setting][0]: value for setting, value in settings.items() if keys.get(setting)}
    return {"model_type": family, **stated}


def is_known(config: Mapping[str, Any]) -> bool:
    """It is of a family, or wraps a language model that is."""
    known = model_types() + other_model_types()
    return config.get("model_type") in known or _family_within(config) is not None


def text_config(config: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The key of a wrapper's language model, and its config. Without one, the config itself."""
    for key in _TEXT_KEYS:
        found: Any = config
        for part in key.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        if found and isinstance(found, Mapping):
            return key, found
    return _TEXT_KEYS[0], config


def unsupported(config: Mapping[str, Any], origin: str) -> InputError | None:
    """For a type that is known to be no decoder of ours."""
    model_type = config.get("model_type")
    kinds = [kind for kind, types in tables()["unsupported"].items() if model_type in types]
    if config.get("is_encoder_decoder") is True:
        kinds.append("an encoder-decoder")
    if not kinds:
        return None
    return InputError(
        f"{origin}: {quoted(model_type)} is {kinds[0]}, which is not supported yet. "
        "The manual's reference of models lists the families that are."
    )


def _family_within(config: Mapping[str, Any]) -> str | None:
    _, text = text_config(config)
    found = text.get("model_type")
    is_family = text is not config and found in list(tables()["families"])
    return found if is_family and not unsupported(config, "") else None


def _model_type(config: Mapping[str, Any], origin: str) -> str:
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        raise InputError(
            f"{origin} names no model_type, so it is not a Hugging Face config. {TOML_WAY_OUT}"
        )
    if is_known(config):
        return model_type
    # No nearest name is offered: relabelling the file would count another model.
    raise unsupported(config, origin) or InputError(
        f"{origin}: unknown model_type {quoted(model_type)}. {TOML_WAY_OUT}"
    )


def _language_model(
    config: Mapping[str, Any], model_type: str, origin: str
) -> tuple[str, Settings]:
    wrapper = tables()["wrappers"].get(model_type, {"any_text": True, "tied_by": "either"})
    outer = Settings(
        content=config,
        keys={"text_config": [text_config(config)[0]], "tied": ["tie_word_embeddings"]},
        defaults=wrapper,
        origin=origin,
    )
    family, text = wrapper.get("text"), outer.table("text_config")
    if wrapper.get("any_text") and text.stated("model_type"):
        family = _family_within(config)
        if family is None:
            raise unsupported(text.content, origin) or text.error(
                f"{text.shown('model_type')} is not known. Give a decoder there. {TOML_WAY_OUT}"
            )
    if text.content:
        s = family_settings(text.content, family, origin, text.prefix)
    elif wrapper.get("flat"):
        s = family_settings(config, family, origin)
    else:
        raise outer.wrong("text_config", "the language model's config there")
    own = s.flag("tied")
    outers = outer.flag("tied")
    if not outer.stated("tied"):
        # A checkpoint is saved as its language model is, and a head that it holds is kept.
        outers = own and (outers or bool(s.stated("tied")))
    tied = {"text": own, "wrapper": outers, "either": own or outers}[wrapper["tied_by"]]
    return family, s.fixing(tied=tied, head_bias=False)


def _check_states_its_shape(s: Settings, model_type: str) -> None:
    needed = [setting for setting in ("width", "layers", "heads") if s.keys.get(setting)]
    missing = [s.key(setting) for setting in needed if not s.stated(setting)]
    if missing:
        raise s.error(
            f"it lacks {', '.join(missing)}, so its keys are foreign to model_type "
            f"{quoted(model_type)}, whose defaults would be another model. {TOML_WAY_OUT}"
        )


def _check_describable(s: Settings, family: str) -> None:
    for key, allowed in s.defaults["only"].items():
        value = s.under(key, None)
        if value is not None and value not in allowed and key not in s.keys:
            raise s.error(
                f"{s.prefix}{key} is {quoted(value)}, which is not supported for {family}. "
                f"{TOML_WAY_OUT}"
            )


def _unread(s: Settings, keys: list[str]) -> dict[str, Any]:
    """Those of `keys` that the file sets and the family has no use for."""
    native = {key for spellings in s.keys.values() for key in spellings} | {*s.defaults["only"]}
    return {key: s.content[key] for key in keys if s.content.get(key) and key not in native}


def _check_no_foreign_sizes(s: Settings, model: ModelSpec) -> None:
    """Refuse a size under another family's key, which a default would otherwise replace."""
    mixers, tower = model.mixers, model.decoder
    counted: dict[str, list[int]] = {
        "kv_heads": [mixer.kv_heads for mixer in mixers if isinstance(mixer, Attention)],
        "head_dim": [mixer.head_dim for mixer in mixers if isinstance(mixer, Attention)],
        "mlp_width": [mixer.width for mixer in mixers if isinstance(mixer, Mlp)],
        "expert_count": [mixer.count for mixer in mixers if isinstance(mixer, Experts)] or [1],
        "vocabulary": [tower.embedding.vocabulary, tower.head.vocabulary],
        "tied": [tower.head.tied],
    }
    for setting, spellings in tables()["spellings"].items():
        if any(value is not None for value in s.stated(setting).values()):
            continue
        for key, value in _unread(s, spellings).items():
            if value not in counted.get(setting, ()):
                raise s.error(
                    f"{s.prefix}{key} ({quoted(value)}) is foreign to model_type "
                    f"{quoted(model.family)}, which would build another model. {TOML_WAY_OUT}"
                )


def _notes(s: Settings, family: str) -> Iterator[str]:
    listed = tables()["notes"]
    if ignored := _unread(s, listed["ignored"]):
        yield f"transformers' {family} has no use for {', '.join(ignored)}, nor has this count."
    if family == "mpt" and not (
        s.flag("no_bias") and s.flag("alibi") and s.value("mlp_ratio") == 4
    ):
        yield "Biases, positions and MLP width follow the file; transformers' MPT has fixed ones."


def _architecture(config: Mapping[str, Any], origin: str) -> str:
    names = config.get("architectures") or [""]
    if not (isinstance(names, list) and isinstance(names[0], str)):
        raise InputError(f"{origin}: architectures is {quoted(names)}. Give a list of class names.")
    return names[0]


def _decoder(s: Settings, family: str, architecture: str, *, wrapped: bool) -> Reading:
    readers = (IRREGULAR[name] for name in lineage(family) if name in IRREGULAR)
    tower, notes = next(readers, decoder)(s), []
    if architecture.endswith("ForSequenceClassification") and not wrapped:
        head = replace(tower.head, vocabulary=labels(s), tied=False, bias=False)
        tower = replace(tower, head=head)
        notes.append(f"The head is a classifier with {head.vocabulary} outputs.")
    elif architecture and not architecture.endswith(NEXT_TOKEN_CLASSES):
        notes.append(counted_as("a language-model head", architecture))
    return Reading("decoder", (tower,), s.optional_size("context_length"), tuple(notes))
