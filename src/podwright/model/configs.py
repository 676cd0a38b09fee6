"""A Hugging Face config.json to a `ModelSpec`, through its family's table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.model.assemble import decoder
from podwright.model.encoder_decoders import bart, t5, whisper
from podwright.model.encoders import Reading, counted_as, encoder, labels
from podwright.model.families import family_settings, family_table, tables
from podwright.model.irregular import IRREGULAR
from podwright.model.quantization import quantized, stated_quantization
from podwright.model.settings import TOML_WAY_OUT, Settings, is_number
from podwright.model.spec import Attention, Experts, Mlp, ModelSpec
from podwright.model.vision import dinov2, resnet, vit
from podwright.model.vision_language import with_vision

_NEXT_TOKEN_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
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
    model_type = _model_type(config, origin, "model_type", model_types() + other_model_types())
    wrapped = model_type in tables()["wrappers"]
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
    model = ModelSpec(
        name=name,
        family=model_type,
        towers=reading.towers,
        context_length=reading.context_length,
        scalars=scalars_of(family, s.content),
        notes=(*_notes(s, family), *reading.notes),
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


def _model_type(config: Mapping[str, Any], origin: str, key: str, known: list[str]) -> str:
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        raise InputError(
            f"{origin} names no {key}, so it is not a Hugging Face config. {TOML_WAY_OUT}"
        )
    if model_type in known:
        return model_type
    kinds = [kind for kind, types in tables()["unsupported"].items() if model_type in types]
    if config.get("is_encoder_decoder") is True:
        kinds.append("an encoder-decoder")
    if model_type in _READERS:
        raise InputError(f"{origin}: {key} is {quoted(model_type)}. Give a decoder there.")
    if kinds:
        raise InputError(
            f"{origin}: {quoted(model_type)} is {kinds[0]}, which is not supported yet. "
            "docs/models.md lists the families that are."
        )
    # No nearest name is offered: relabelling the file would count another model.
    raise InputError(f"{origin}: unknown {key} {quoted(model_type)}. {TOML_WAY_OUT}")


def _language_model(
    config: Mapping[str, Any], model_type: str, origin: str
) -> tuple[str, Settings]:
    wrapper = tables()["wrappers"][model_type]
    outer = Settings(
        content=config,
        keys={"text_config": ["text_config"], "tied": ["tie_word_embeddings"]},
        defaults=wrapper,
        origin=origin,
    )
    family, text = wrapper["text"], outer.table("text_config")
    if wrapper.get("any_text") and text.stated("model_type"):
        families = list(tables()["families"])
        family = _model_type(text.content, origin, "text_config.model_type", families)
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
    if any(s.content.get(key) for key in listed["multi_token"]):
        yield "Multi-token-prediction layers are left out."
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
    tower, notes = IRREGULAR.get(family, decoder)(s), []
    if architecture.endswith("ForSequenceClassification") and not wrapped:
        head = replace(tower.head, vocabulary=labels(s), tied=False, bias=False)
        tower = replace(tower, head=head)
        notes.append(f"The head is a classifier with {head.vocabulary} outputs.")
    elif architecture and not architecture.endswith(_NEXT_TOKEN_CLASSES):
        notes.append(counted_as("a language-model head", architecture))
    return Reading((tower,), s.optional_size("context_length"), tuple(notes))
