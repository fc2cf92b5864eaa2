"""Constant weights, laid out once."""

from typing import Any, NoReturn, Self

from sateen import _core
from sateen._arrays import Adapter, Array, adapter_for


class PackedWeight:
    """A private copy of a weight, laid out for its device. `pack` makes one."""

    __slots__ = ("__weakref__", "_adapter", "_device", "_dtype", "_gpu", "_packed", "_streams")

    def __init__(self, w: Array) -> None:
        self._adapter = adapter_for(w, "pack", "w")
        view = self._adapter.view(w, "pack", "w")
        self._gpu = view.gpu
        stream = 0 if self._gpu is None else self._adapter.stream(self._gpu)
        self._packed = _core.pack(view, self._adapter, stream)
        self._streams = {stream}
        self._dtype = w.dtype
        self._device = getattr(w, "device", "cpu")

    @property
    def shape(self) -> tuple[int, int]:
        """The weight's shape, (N, K)."""
        return self._packed.shape

    @property
    def dtype(self) -> Any:
        """The `dtype` of the array that was packed."""
        return self._dtype

    @property
    def device(self) -> Any:
        """The `device` of the array that was packed."""
        return self._device

    @property
    def nbytes(self) -> int:
        """The size of the copy, with its padding."""
        return self._packed.nbytes

    def __repr__(self) -> str:
        return f"PackedWeight(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "pack: a PackedWeight is laid out for this machine and cannot be pickled; "
            "save the original weight, and pack it again after loading"
        )

    def _borrow(
        self, operation: str, adapter: Adapter, gpu: int | None, stream: int
    ) -> _core.Packed:
        """Returns the storage for a call, and keeps it from reuse while that call is queued."""
        # The C++ core refuses a call on another device.
        if gpu is None or gpu != self._gpu:
            return self._packed
        if adapter is not self._adapter:
            raise TypeError(
                f"{operation}: the weight was packed from a {self._adapter.framework} array, whose "
                f"allocator cannot follow {adapter.framework}'s streams; "
                f"pack a {adapter.framework} array"
            )
        if stream not in self._streams:
            for block in self._packed.storage:
                adapter.record_stream(block, gpu)
            self._streams.add(stream)
        return self._packed


def pack(w: Array) -> PackedWeight:
    """Copies a weight of shape [N, K] into the layout that its device reads fastest.

    Later changes to `w` are not seen. On a GPU the copy is queued on the current stream.
    """
    return PackedWeight(w)
