"""Attention and recurrent layers in plain operations.

torch's fused kernels draw their dropout masks inside, where no key reaches them, and cannot be stacked.
"""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def _attention(
    noise: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
        blind = (scores == -math.inf).all(-1, keepdim=True)  # a query with no key gets zeros, as in torch
        weights = scores.masked_fill(blind, 0).softmax(-1) * ~blind
    return noise.dropout(weights, dropout_p, dropout_p > 0, weights.shape) @ value


def _multi_head_attention(noise: Any, *args: Any, **kwargs: Any) -> Any:
    """torch hands this function over whole, which would hide the dropout inside. Run its code without that step."""
    whole = F.multi_head_attention_forward
    opened = FunctionType(whole.__code__, vars(F) | {"has_torch_function": lambda _: False}, None, whole.__defaults__)
    with noise:
        return opened(*args, **kwargs)


def _recurrent(cell: Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]], fused: Any) -> Callable[..., Any]:
    """`cell` turns the products with the input and with the last output, and the state, into the next state."""

    def answer(noise: Any, x: Tensor, start: Any, weights: Any, *options: Any) -> Any:
        if len(options) != 6 or not isinstance(options[0], bool):  # a packed sequence
            return fused(x, start, weights, *options)
        has_bias, layers, p, training, bidirectional, batch_first = options
        directions, ends = 1 + bidirectional, []
        count = len(weights) // (layers * directions)
        x = x.transpose(0, 1) if batch_first else x
        for layer in range(layers):
            x, outputs = noise.dropout(x, p, training and layer > 0 and p > 0, x.shape), []
            for index in range(layer * directions, (layer + 1) * directions):
                on_input, on_state, *rest = weights[index * count : (index + 1) * count]
                biases, projection = (rest[:2], rest[2:]) if has_bias else ([None, None], rest)
                state = [each[index] for each in ([start] if isinstance(start, Tensor) else start)]
                order, steps = slice(None, None, -1 if index % directions else 1), []
                for given in F.linear(x, on_input, biases[0]).unbind()[order]:
                    state = cell(given, F.linear(state[0], on_state, biases[1]), state)
                    state[0] = F.linear(state[0], *projection) if projection else state[0]
                    steps.append(state[0])
                outputs.append(torch.stack(steps[order]))
                ends.append(state)
            x = torch.cat(outputs, -1)
        return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True))

    return answer


def _lstm_cell(given: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
    admit, forget, content, emit = (given + recalled).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * content.tanh()
    return [emit.sigmoid() * memory.tanh(), memory]


def _gru_cell(given: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
    (reset, keep, new), (old_reset, old_keep, old) = given.chunk(3, -1), recalled.chunk(3, -1)
    candidate = (new + (reset + old_reset).sigmoid() * old).tanh()
    return [torch.lerp(candidate, state[0], (keep + old_keep).sigmoid())]


# Each takes the KeyedNoise that answers it, and then torch's arguments.
SEQUENCE_LAYERS: dict[Any, Callable[..., Any]] = {
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _multi_head_attention,
    torch.lstm: _recurrent(_lstm_cell, torch.lstm),
    torch.gru: _recurrent(_gru_cell, torch.gru),
    torch.rnn_tanh: _recurrent(lambda given, recalled, _: [(given + recalled).tanh()], torch.rnn_tanh),
    torch.rnn_relu: _recurrent(lambda given, recalled, _: [(given + recalled).relu()], torch.rnn_relu),
}
