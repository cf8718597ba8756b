"""Computes the operators of one device's library, such as cuDNN's, with those that every device has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.hiding import experimenting

aten: Any = torch.ops.aten
Arguments = dict[str, Any]


def run_anywhere(call: Call) -> list[torch.Tensor]:
    """A call's leading outputs on any device and in any dtype. A library's scratch memory is left out."""
    form = _FORMS.get(call.traits.base)
    if call.traits.base.startswith("_scaled_dot_product_"):
        form = _attention_backward if "backward" in call.traits.base else _attention
    return form(call.arguments) if form else call.run()


def _attention(given: Arguments) -> list[torch.Tensor]:
    options: Arguments = {name: given[name] for name in ("is_causal", "scale") if name in given}
    mask = given.get("attn_mask", given.get("attn_bias"))
    query, key, value = given["query"], given["key"], given["value"]
    if key.dim() == 4 and key.shape[1] != query.shape[1]:
        options["enable_gqa"] = True
    return [aten.scaled_dot_product_attention(query, key, value, mask, **options)]


def _attention_backward(given: Arguments) -> list[torch.Tensor]:
    upstream = given.get("grad_out", given.get("grad_out_"))
    return _gradients(_attention, given, ("query", "key", "value"), [upstream])


def _lstm_layer(given: Arguments) -> list[torch.Tensor]:
    """oneDNN's LSTM, one layer in one direction. Its input always has time first."""
    first = 0 if "weight0" in given else 1  # the backward operator counts from 1
    weights = [given[f"weight{first + position}"] for position in range(4 if given["has_biases"] else 2)]
    steps, hidden, cell = given["input"], given["hx_"], given["cx_tmp" if first else "cx_"]
    output, last_hidden, last_cell = aten.lstm.input(
        steps.flip(0) if given["reverse"] else steps,
        [state.reshape(1, *state.shape[-2:]) for state in (hidden, cell)],
        weights,
        *(given["has_biases"], 1, 0.0, True, False, False),
    )
    output = output.flip(0) if given["reverse"] else output
    return [output, last_hidden.reshape(hidden.shape), last_cell.reshape(hidden.shape)]


def _lstm_layer_backward(given: Arguments) -> list[torch.Tensor]:
    names = ["input", "weight1", "weight2"]
    names += ["weight3", "weight4", "hx_", "cx_tmp"] if given["has_biases"] else []
    return _gradients(_lstm_layer, given, names, [given["grad_output"], given["grad_hy"], given["grad_cy"]])


def _batch_norm(given: Arguments) -> list[torch.Tensor]:
    """cuDNN's operator takes the arguments of the native one, and returns scratch memory too."""
    return list(aten.native_batch_norm(*given.values()))[: 3 if given["training"] else 1]


def _batch_norm_backward(given: Arguments) -> list[torch.Tensor]:
    names = ("grad_output", "input", "weight", "running_mean", "running_var", "save_mean", "save_var")
    tensors = (given[name] for name in names)
    return list(aten.native_batch_norm_backward(*tensors, True, given["epsilon"], [True] * 3))


def _gradients(
    forward: Callable[[Arguments], list[torch.Tensor]],
    given: Arguments,
    names: Sequence[str],
    upstream: Sequence[torch.Tensor | None],
) -> list[torch.Tensor]:
    with experimenting():
        leaves = {name: given[name].detach().requires_grad_() for name in names}
        pairs = zip(forward({**given, **leaves}), upstream, strict=True)
        sums = [(output * weights).sum() for output, weights in pairs if weights is not None]
        return list(torch.autograd.grad(sums, list(leaves.values())))


_FORMS: dict[str, Callable[[Arguments], list[torch.Tensor]]] = {
    "mkldnn_rnn_layer": _lstm_layer,
    "mkldnn_rnn_layer_backward": _lstm_layer_backward,
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
}
