"""The two sentences that a comparison of architectures comes to."""

from collections.abc import Mapping, Sequence

from podwright.base.words import plural
from podwright.studies.architectures.result import AtLength

Sweep = Mapping[str, Sequence[AtLength]]  # by family, the shortest length first


def why_it_won(sweep: Sweep) -> str:
    """At the length where the LSTM does worst against it."""
    pairs = [
        (lstm, lstm.training, full, full.training)
        for lstm, full in zip(sweep["recurrent"], sweep["attention"], strict=True)
        if lstm.training and full.training
    ]
    if not pairs:
        return (
            "The LSTM and attention do not both train here at any of these lengths. "
            "Give more chips, fewer parameters or a shorter --seq-len."
        )
    lstm, slow, full, fast = max(pairs, key=lambda p: p[1].compute_days / p[3].compute_days)
    ratio = slow.compute_days / fast.compute_days
    work = f"{lstm.flops_per_token / full.flops_per_token:.0%} of attention's FLOPs"
    if ratio <= 1:
        return (
            f"Here it does not. With {slow.layout.micro_batch:,} sequences at a time and {work}, "
            f"the LSTM takes {ratio:.0%} of its time at {lstm.seq_len:,} tokens. Longer sequences "
            "or fewer --batch-tokens would leave its steps fewer rows."
        )
    rows = slow.layout.micro_batch
    sentence = (
        f"At {lstm.seq_len:,} tokens an LSTM layer takes {lstm.sequential_steps:,} steps in turn, "
        f"each on {plural(rows, 'row')}, where attention takes one. It uses "
        f"{slow.mfu:.1%} of the chip against {fast.mfu:.1%}, so with {work} it trains "
        f"{_times(ratio)} as long"
    )
    shortest, short_slow, _, short_fast = pairs[0]
    if shortest is not lstm:
        ratio = short_slow.compute_days / short_fast.compute_days
        sentence += f" ({_times(ratio)} at {shortest.seq_len:,})"
    sentence += "."
    convolution = next(at for at in sweep["convolutional"] if at.seq_len == lstm.seq_len)
    if not convolution.connected:
        sentence += (
            f" Convolutions are as parallel, but would need {convolution.longest_path:,} layers "
            "to join the sequence's ends."
        )
    return sentence


def where_it_hurts(sweep: Sweep) -> str:
    """At the longest length, against the model that sees as far with a fixed state."""
    first, full, scan = sweep["attention"][0], sweep["attention"][-1], sweep["state-space"][-1]
    growth = f"At {full.seq_len:,} tokens attention"
    if first is not full:
        ratio = full.flops_per_token / first.flops_per_token
        growth += f" needs {_times(ratio)} the FLOPs a token that it does at {first.seq_len:,}, and"
    ratio = full.user_bytes / scan.user_bytes
    growth += f" keeps {_times(ratio)} a state-space model's memory for each user."
    rivals = []
    if scan.training and full.training:
        ratio = scan.training.tokens_per_s / full.training.tokens_per_s
        rivals.append(f"trains {_times(ratio)} as fast")
    elif scan.training:
        rivals.append("trains where attention cannot")
    if scan.decoding and full.decoding:
        ratio = scan.decoding.tokens_per_s_per_chip / full.decoding.tokens_per_s_per_chip
        rivals.append(f"decodes {_times(ratio)} the tokens on a full chip")
    elif scan.decoding:
        rivals.append("serves where not one of attention's users fits")
    return f"{growth} That model {' and '.join(rivals)}." if rivals else growth


def _times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g} times"
