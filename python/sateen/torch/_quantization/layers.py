"""Layers that hold a weight's codes and scales, and no float copy of it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from sateen._quantized_tensor import Format, QuantizedTensor
from sateen.torch._operators.quantized import BITS

PARTS = "codes", "scales", "zero_points", "order"


class QuantizedLinear(nn.Module):
    """A linear layer with a quantised weight. `optimize` and `build` run it on Sateen's kernels.

    The arguments are those of `QuantizedTensor.from_parts`, as PyTorch tensors, and a bias. The
    layer has a copy of the parts, on the device of `codes`. Called by PyTorch itself, it gives the
    same values slowly: each call dequantises the weight.
    """

    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None
    order: Tensor | None
    bias: nn.Parameter | None

    def __init__(
        self,
        format: Format,
        shape: Sequence[int],
        codes: Tensor,
        scales: Tensor,
        *,
        zero_points: Tensor | None = None,
        group_size: int | None = None,
        block_rows: int = 1,
        order: Tensor | None = None,
        pattern: Literal["2:4"] | None = None,
        activations: bool = False,
        activation_scale: float | None = None,
        dtype: torch.dtype = torch.float32,
        bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        parts = QuantizedTensor.from_parts(
            format,
            shape,
            _on_host(codes, "codes"),
            _on_host(scales, "scales"),
            zero_points=None if zero_points is None else _on_host(zero_points, "zero_points"),
            group_size=group_size,
            block_rows=block_rows,
            order=None if order is None else _on_host(order, "order"),
            pattern=pattern,
            activations=activations,
            activation_scale=activation_scale,
            dtype=dtype,
        ).parts()
        self.out_features, self.in_features = parts["shape"][:2]
        self.format: str = parts["format"]
        self.group_size: int = parts["group_size"]
        self.pattern: str | None = parts["pattern"]
        self.activations: bool = parts["activations"]
        self.activation_scale: float | None = parts["activation_scale"]
        self.dtype: torch.dtype = getattr(torch, parts["dtype"])
        if bias is not None and _on_host(bias, "bias").shape != (self.out_features,):
            raise ValueError(
                f"QuantizedLinear: bias has shape {list(bias.shape)}, and must have "
                f"[{self.out_features}]"
            )

        with torch.inference_mode(False):
            if bias is not None and not isinstance(bias, nn.Parameter):
                bias = nn.Parameter(bias.detach().to(codes.device, copy=True), requires_grad=False)
            self.register_parameter("bias", bias)
            for name, array in ((name, parts[name]) for name in PARTS):
                part = None if array is None else torch.tensor(array, device=codes.device)
                self.register_buffer(name, part)
            # Its name keeps one format's codes from being loaded as another's.
            settings = torch.tensor(self._settings(), device=codes.device)
            self.register_buffer(settings_key(self.format), settings)

    @property
    def weight(self) -> Tensor:
        """For code that reads it. It is dequantised anew each time, so a write to it is lost."""
        return self.matrix()

    def matrix(self) -> Tensor:
        """The weight as [N, K], whichever kind of layer this stands for."""
        weight: Tensor = torch.ops.sateen.dequantize(
            *(self.codes, self.scales, self.zero_points, self.order),
            *(self.format, self.group_size, self.pattern is not None, self.in_features, self.dtype),
        )
        return weight

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise ValueError(
                f"QuantizedLinear: the input has shape {list(input.shape)}, and the layer takes "
                f"{self.in_features} features"
            )
        if input.device.type != "meta" and torch.is_autocast_enabled(input.device.type):
            input = input.to(torch.get_autocast_dtype(input.device.type))
        y: Tensor = torch.ops.sateen.quantized_linear(
            *(input, self.codes, self.scales, self.zero_points, self.order, self.bias),
            *(self.format, self.group_size, self.activations, self.activation_scale or 0.0),
            self.pattern is not None,
        )
        return y

    def extra_repr(self) -> str:
        names = "in_features", "out_features", "format", "group_size", "activations"
        shown = {name: getattr(self, name) for name in (*names, "activation_scale", "pattern")}
        shown["bias"] = self.bias is not None
        return ", ".join(f"{name}={each!r}" for name, each in shown.items() if each is not None)

    def _settings(self) -> list[int]:
        (bits,) = struct.unpack("i", struct.pack("f", self.activation_scale or 0))
        return [self.in_features, self.group_size, self.activations, self.pattern is not None, bits]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The parts follow the model to another device, but keep their types."""
        buffers = {id(each) for each in self.buffers(recurse=False)}
        self.dtype = fn(self.codes.new_empty(0, dtype=self.dtype)).dtype

        def converted(tensor: Tensor) -> Tensor:
            if id(tensor) in buffers and (like := fn(tensor.new_empty(0))).dtype != tensor.dtype:
                return tensor.to(like.device)
            return fn(tensor)

        return super()._apply(converted, recurse)  # type: ignore[no-untyped-call,no-any-return]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        for format in BITS:
            saved = state_dict.get(prefix + settings_key(format))
            if saved is not None and (format, saved.tolist()) != (self.format, self._settings()):
                *_, errors = arguments
                errors.append(
                    f"{prefix}codes were saved as {format} with {read_settings(saved)}, and the "
                    f"layer has {self.extra_repr()}; use sateen.torch.restore_quantization"
                )
                return
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class QuantizedPointwise(QuantizedLinear):
    """Stands for a 1x1 `nn.Conv2d`."""

    kernel_size = stride = dilation = (1, 1)
    padding, groups = (0, 0), 1

    @property
    def in_channels(self) -> int:
        return int(self.in_features)

    @property
    def out_channels(self) -> int:
        return int(self.out_features)

    @property
    def weight(self) -> Tensor:
        return self.matrix()[:, :, None, None]

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input.movedim(-3, -1)).movedim(-1, -3)
        # As a convolution's, the result has the layout of the input: the model may take views.
        return y.contiguous() if input.is_contiguous() else y


class QuantizedTransposed(QuantizedLinear):
    """Stands for Hugging Face's `Conv1D`, whose weight is [K, N]. The parts are still by row."""

    @property
    def nx(self) -> int:
        return int(self.in_features)

    @property
    def nf(self) -> int:
        return int(self.out_features)

    @property
    def weight(self) -> Tensor:
        return self.matrix().T


def settings_key(format: str) -> str:
    return f"{format}_settings"


def read_settings(saved: Tensor) -> dict[str, Any]:
    if saved.dtype != torch.int64 or saved.shape != (5,):
        raise ValueError(f"the settings are {saved.dtype} of shape {list(saved.shape)}")
    columns, group_size, activations, two_of_four, bits = saved.tolist()
    (scale,) = struct.unpack("f", struct.pack("I", bits % 2**32))
    return {
        "columns": columns,
        "group_size": group_size,
        "activations": bool(activations),
        "activation_scale": scale or None,
        "pattern": "2:4" if two_of_four else None,
    }


def _on_host(part: object, name: str) -> Tensor:
    if not isinstance(part, Tensor):
        raise TypeError(f"QuantizedLinear: {name} is a {type(part).__name__}; pass a torch.Tensor")
    if part.is_meta:
        raise ValueError(f"QuantizedLinear: {name} is on the meta device, and has no values")
    return part.detach().cpu()
