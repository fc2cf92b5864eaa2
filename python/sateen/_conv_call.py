"""The path from a convolution's arguments to a `Call`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from sateen import _core
from sateen._arrays import Array
from sateen._call import Call, DTypeLike
from sateen._epilogue import Epilogue
from sateen._quantized_tensor import QuantizedTensor
from sateen._weight import PackedWeight

Filter: TypeAlias = Array | PackedWeight | QuantizedTensor


class Kind(NamedTuple):
    """What tells the three convolutions apart."""

    name: str
    spatial_axes: int
    read: Callable[[tuple[object, ...]], Any]
    shape: Callable[..., tuple[int, ...]]

    def bind(
        self,
        x: Array,
        w: Filter,
        bias: Array | None,
        parameters: tuple[object, ...],
        epilogue: Epilogue | None,
        out: Array | None,
        out_dtype: DTypeLike | None,
        config: str | None,
    ) -> Call:
        """Prepares the arguments for running or for explaining."""
        name, spatial_axes, read, shape = self
        call = Call(name, "x", x)
        image = call.dense_first("x")
        weight = call.weight("w", w)
        if isinstance(weight, _core.Sparse):
            raise TypeError(f"{name}: w has type SparseTensor; pass its .to_dense()")
        conv = read(parameters)

        last = _core.is_channels_last(image, spatial_axes)
        if last is None and isinstance(weight, _core.View):
            last = _core.is_channels_last(weight, spatial_axes)
        elif last is None and isinstance(w, PackedWeight):
            last = w._channels_last
        inputs = (image, weight, None if bias is None else call.view("bias", bias), conv)
        innermost = -1 - spatial_axes if last else -1
        call.bind(inputs, shape(image, weight, conv), epilogue, out, out_dtype, config, innermost)
        return call

    def bind_by_name(
        self,
        x: Array,
        w: Filter,
        bias: Array | None,
        epilogue: Epilogue | None,
        out: Array | None,
        out_dtype: DTypeLike | None,
        config: str | None,
        **parameters: object,
    ) -> Call:
        """The same for all of the operation's arguments, in the order of its signature."""
        return self.bind(x, w, bias, tuple(parameters.values()), epilogue, out, out_dtype, config)


CONV2D = Kind("conv2d", 2, _core.conv2d_parameters, _core.conv2d_shape)
CONV1D = Kind("conv1d", 1, _core.conv1d_parameters, _core.conv1d_shape)
CONV_TRANSPOSE2D = Kind(
    "conv_transpose2d", 2, _core.conv_transpose2d_parameters, _core.conv_transpose2d_shape
)
