"""The config.json of a diffusers VAE, as two lists of convolutions."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal

from podwright.model.read.denoisers import class_settings, tables
from podwright.model.read.settings import Settings
from podwright.model.spec import Convolution, Vae

_MOST_STAGES, _MOST_BLOCKS, _MOST_CHANNELS = 6, 16, 2**13


@dataclass
class _Net:
    """Follows a tensor through the layers, and counts them."""

    channels: int
    side: int
    stride: int
    taps: int  # of its usual convolution
    norm_vectors: int = 2
    guide: int = 0  # the channels of a latent that scales and shifts each norm's output
    layers: Counter[Convolution] = field(default_factory=Counter)

    def beside(self, outputs: int, taps: int, **own: Any) -> None:
        shape: dict[str, Any] = {"inputs": self.channels, "side": self.side, "stride": self.stride}
        self.layers[Convolution(outputs=outputs, taps=taps, **(shape | own))] += 1

    def convolve(self, outputs: int, taps: int = 0, *, normed: bool = False, **own: Any) -> None:
        for _ in range(2 if normed and self.guide else 0):
            self.beside(self.channels, 1, inputs=self.guide)
        self.beside(outputs, taps or self.taps, norm_vectors=self.norm_vectors * normed, **own)
        self.channels = outputs

    def residual(self, outputs: int, blocks: int = 1) -> None:
        for _ in range(blocks):
            if outputs != self.channels:
                self.beside(outputs, 1)
            self.convolve(outputs, normed=True)
            self.convolve(outputs, normed=True)

    def attend(self, over: Literal["frame", "clip", "time"], *, bias: bool = True) -> None:
        self.beside(3 * self.channels, 1, norm_vectors=self.norm_vectors, attends=over, bias=bias)
        self.beside(self.channels, 1)

    def middle(self, over: Literal["frame", "clip"] | None) -> None:
        self.residual(self.channels, 2)
        if over:
            self.attend(over)

    def listed(self) -> tuple[Convolution, ...]:
        return tuple(replace(layer, repeats=count) for layer, count in self.layers.items())


_Halves = tuple[_Net, _Net, int]  # the encoder, the decoder, and a latent's channels


def read_vae(config: Mapping[str, Any], origin: str) -> Vae:
    name, s = class_settings(config, "vaes", origin)
    table = tables()["vaes"][name]
    encoder, decoder, channels = _READERS[table["family"]](s)
    tile = tuple(table.get("tile", ())) or _tile(s)
    across, down = table["overlap"]
    return Vae(
        name=name,
        encoder=encoder.listed(),
        decoder=decoder.listed(),
        channels=channels,
        side=encoder.side,
        stride=encoder.stride,
        tile=(tile[0], tile[1]),
        tile_step=(round(tile[0] * (1 - across)), round(tile[1] * (1 - down))),
        **table.get("runs", {}),
    )


def _tile(s: Settings) -> tuple[int, int]:
    if "sample_size" in s.keys:
        return s.size("sample_size", 8), s.size("sample_size", 8)
    return s.size("sample_width", 8) // 2, s.size("sample_height", 8) // 2


def _staged(
    s: Settings,
    *,
    taps: int,
    resampling_taps: int,
    attends: Literal["frame", "clip"] | None,
    halved: range = range(0),
    guided: bool = False,
) -> _Halves:
    """Stable Diffusion's, and its heirs in time. The `halved` stages also halve the frames."""
    widths, blocks = _sizes(s, "block_out_channels"), s.size("layers_per_block", 1, _MOST_BLOCKS)
    latent, last = s.size("latent_channels", most=_MOST_CHANNELS), len(widths) - 1
    down = _Net(s.size("in_channels", most=_MOST_CHANNELS), 1, 1, taps)
    down.convolve(widths[0])
    for stage, width in enumerate(widths):
        down.residual(width, blocks)
        if stage < last:
            down.side, down.stride = 2 * down.side, down.stride * (1 + (stage in halved))
            down.convolve(width, resampling_taps)
    down.middle(attends)
    down.convolve(2 * latent, normed=True)
    up = _Net(latent, down.side, down.stride, taps, guide=latent * guided)
    if s.flag("use_quant_conv"):
        down.convolve(2 * latent, 1)
    if s.flag("use_post_quant_conv"):
        up.convolve(latent, 1)
    up.convolve(widths[-1])
    up.middle(attends)
    for stage, width in enumerate(reversed(widths)):
        up.residual(width, blocks + 1)
        if stage < last:
            up.side, up.stride = up.side // 2, up.stride // (1 + (stage in halved))
            up.convolve(width, resampling_taps)
    up.convolve(s.size("out_channels", most=_MOST_CHANNELS), normed=True)
    return down, up, latent


def _image(s: Settings) -> _Halves:
    attends = s.flag("mid_block_add_attention")
    return _staged(s, taps=9, resampling_taps=9, attends="frame" if attends else None)


def _hunyuan_video(s: Settings) -> _Halves:
    last, attends = len(_sizes(s, "block_out_channels")) - 1, s.flag("mid_block_add_attention")
    return _staged(
        s.fixing(use_quant_conv=True, use_post_quant_conv=True),
        taps=27,
        resampling_taps=27,
        attends="clip" if attends else None,
        halved=range(last - 2, last),
    )


def _cogvideox(s: Settings) -> _Halves:
    halvings = s.choice("temporal_compression_ratio", (1, 2, 4, 8)).bit_length() - 1
    return _staged(s, taps=27, resampling_taps=9, attends=None, halved=range(halvings), guided=True)


def _wan(s: Settings) -> _Halves:
    """Wan 2.2's folds squares of pixels into channels, and widens nothing as it enlarges."""
    factors, halves = _sizes(s, "dim_mult", 16), s.value("temperal_downsample")
    if not (isinstance(halves, list) and len(halves) == len(factors) - 1):
        raise s.wrong("temperal_downsample", "true or false for each stage but the last")
    base, blocks = s.size("base_dim", most=1024), s.size("num_res_blocks", 1, _MOST_BLOCKS)
    latent, fold = s.size("z_dim", most=_MOST_CHANNELS), s.optional_size("patch_size", most=8) or 1
    down = _Net(s.size("in_channels", most=_MOST_CHANNELS), fold, 1, 27, norm_vectors=1)
    down.convolve(base)
    for factor, in_time in zip(factors, [*halves, None], strict=True):
        down.residual(base * factor, blocks)
        if in_time is not None:
            down.side *= 2
            down.convolve(down.channels, 9)
        if in_time:
            down.stride *= 2
            down.convolve(down.channels, 3, skips_first=True)
    down.middle("frame")
    down.convolve(2 * latent, normed=True)
    down.convolve(2 * latent, 1)
    base = s.optional_size("decoder_base_dim", most=1024) or base
    up = _Net(latent, down.side, down.stride, 27, norm_vectors=1)
    up.convolve(latent, 1)
    up.convolve(base * factors[-1])
    up.middle("frame")
    for factor, in_time in zip(factors[::-1], [*halves[::-1], None], strict=True):
        up.residual(base * factor, blocks + 1)
        if in_time:
            up.beside(2 * up.channels, 3, skips_first=True)
            up.stride //= 2
        if in_time is not None:
            up.side //= 2
            up.convolve(up.channels if s.flag("is_residual") else max(up.channels // 2, 1), 9)
    up.convolve(s.size("out_channels", most=_MOST_CHANNELS), normed=True)
    return down, up, latent


def _mochi(s: Settings) -> _Halves:
    narrow, wide = (_sizes(s, f"{half}_block_out_channels") for half in ("encoder", "decoder"))
    blocks = _sizes(s, "layers_per_block", _MOST_BLOCKS)
    times, sides = (_sizes(s, f"{axis}_expansions", 8) for axis in ("temporal", "spatial"))
    attends = s.value("add_attention_block")
    stages = {len(narrow), len(wide), len(blocks) - 1, len(times) + 1, len(sides) + 1}
    if len(stages) > 1 or not isinstance(attends, list) or len(attends) != len(blocks):
        raise s.error("its lists differ in the number of stages. Give the VAE's own config.")
    latent = s.size("latent_channels", most=_MOST_CHANNELS)
    down = _Net(s.size("in_channels", most=_MOST_CHANNELS), 1, 1, 27)
    down.convolve(narrow[0], 1)
    for stage, count in enumerate(blocks):
        if 0 < stage < len(narrow):
            down.side, down.stride = down.side * sides[stage - 1], down.stride * times[stage - 1]
            down.convolve(narrow[stage], times[stage - 1] * sides[stage - 1] ** 2)
        down.residual(down.channels, count)
        for _ in range(count if attends[stage] else 0):
            down.attend("time", bias=False)
    down.convolve(2 * latent, 1, normed=True, bias=False)
    up = _Net(latent, prod(sides), prod(times), 27)
    up.convolve(wide[-1], 1)
    up.residual(wide[-1], blocks[-1])
    for stage in reversed(range(len(times))):
        up.residual(up.channels, blocks[stage + 1])
        up.beside(wide[stage] * times[stage] * sides[stage] ** 2, 1)
        up.channels = wide[stage]
        up.side, up.stride = up.side // sides[stage], up.stride // times[stage]
    up.residual(wide[0], blocks[0])
    up.convolve(s.size("out_channels", most=_MOST_CHANNELS), 1)
    return down, up, latent


_READERS: dict[str, Callable[[Settings], _Halves]] = {
    "image": _image,
    "hunyuan-video": _hunyuan_video,
    "cogvideox": _cogvideox,
    "wan": _wan,
    "mochi": _mochi,
}


def _sizes(s: Settings, setting: str, most: int = _MOST_CHANNELS) -> list[int]:
    sizes = s.value(setting)
    is_list = isinstance(sizes, list) and 1 <= len(sizes) <= _MOST_STAGES
    if not (is_list and all(type(size) is int and 1 <= size <= most for size in sizes)):
        raise s.wrong(setting, f"1 to {_MOST_STAGES} whole numbers up to {most:,}")
    return list(sizes)
