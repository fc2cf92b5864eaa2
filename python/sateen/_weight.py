"""Constant weights, laid out once."""

from typing import Any, NoReturn, Self

from sateen import _core
from sateen._arrays import Array, adapter_for
from sateen._resident import Resident


class PackedWeight(Resident[_core.Packed]):
    """A private copy of a weight, laid out for its device. `pack` makes one."""

    __slots__ = ("_channels_last", "_device", "_dtype")

    _ORIGIN = "the weight was packed from a {} array"
    _REMEDY = "pack a {} array"

    def __init__(self, w: Array) -> None:
        adapter = adapter_for(w, "pack", "w")
        view = adapter.view(w, "pack", "w")
        stream = adapter.stream_on(view.gpu)
        self._hold(_core.pack(adapter, stream, view), adapter, view.gpu, stream)
        self._channels_last = _core.is_channels_last(view, w.ndim - 2)
        self._dtype = w.dtype
        self._device = getattr(w, "device", "cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that was packed."""
        return self._handle.shape

    @property
    def dtype(self) -> Any:
        """The `dtype` of the array that was packed."""
        return self._dtype

    @property
    def device(self) -> Any:
        """The `device` of the array that was packed."""
        return self._device

    def __repr__(self) -> str:
        return f"PackedWeight(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "pack: a PackedWeight is laid out for this machine and cannot be pickled; "
            "save the original weight, and pack it again after loading"
        )


def pack(w: Array) -> PackedWeight:
    """Copies a weight of shape [N, K] into the layout that its device reads fastest.

    A convolution's weight, of three or four axes, is copied too; the first call that needs a
    transformed form of it makes that form, which is then kept.

    Later changes to `w` are not seen. On a GPU the copy is queued on the current stream.
    """
    return PackedWeight(w)
