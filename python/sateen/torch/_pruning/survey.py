"""Follows a model's layers through a few batches: what each reads, and which form an MLP."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from sateen.torch import _private as private
from sateen.torch._pruning.batches import (
    Batch,
    call,
    evaluating,
    explained,
    mapped,
    tensors_in,
    tokens_of,
)
from sateen.torch._pruning.selection import channels_last, is_plain_linear, weight_of

_aten = torch.ops.aten
# With the last axis unchanged, these leave each channel where it is.
_COPIES = (_aten.view, _aten.detach, _aten.alias, _aten.clone, private.UNSAFE_VIEW, private.TO_COPY)
_EXPORTS = "numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__"
# Channels between narrower layers may be a model's embeddings, which users keep.
_LEAST_WIDENING = 2


@dataclass(frozen=True)
class Hidden:
    """Channels that only `writers` make and only `readers` see, so their order is free."""

    writers: tuple[nn.Module, ...]
    readers: tuple[nn.Module, ...]


def survey_of_mlps(
    model: nn.Module, layers: Collection[nn.Module], batches: Sequence[Batch]
) -> Survey | None:
    """None, with no call of the model, if the layers' sizes rule out an MLP."""
    widened = {len(weight_of(x)) for x in layers if _widens(x)}
    if widened.isdisjoint(weight_of(x).shape[1] for x in layers):
        return None
    return Survey(model, layers, batches)


def _widens(layer: nn.Module) -> bool:
    outputs, inputs = weight_of(layer).shape
    return outputs >= _LEAST_WIDENING * inputs


class _Exports(TorchFunctionMode):
    """Calls `see` on each tensor whose elements leave PyTorch, which takes no operator."""

    def __init__(self, see: Callable[[Any], None]) -> None:
        super().__init__()
        self._see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _EXPORTS:
            self._see(args)
        return func(*args, **kwargs or {})


class Survey:
    def __init__(self, model: nn.Module, layers: Iterable[nn.Module], batches: Sequence[Batch]):
        self.squares: dict[nn.Module, torch.Tensor] = {}
        """The sum of the squares of each input channel."""
        self.first_readers: dict[nn.Module, nn.Module] = {}
        """The first layer that read the same tensor, which may be the layer itself."""
        self.used: set[int] = set()
        """The ids of the tensors that any operator read."""
        self._layers = list(layers)
        self._owners = {id(x): each for each in self._layers for x in each.parameters(False)}
        # A tensor's channels are the outputs of a layer. Layers whose outputs meet are joined.
        self._writers: Any = WeakIdKeyDictionary()
        self._read_by: Any = WeakIdKeyDictionary()
        self._joined: dict[nn.Module, nn.Module] = {}
        self._sources: dict[nn.Module, set[nn.Module | None]] = defaultdict(set)
        self._fixed = {each for each in self._layers if not is_plain_linear(each)}
        self._is_inside = False

        with contextlib.ExitStack() as hooks, evaluating(model), torch.inference_mode(False):
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(self._leave, prepend=True))
            for batch in batches:
                self._batch = mapped(torch.clone, batch)  # the model may write to it
                with (
                    torch.no_grad(),
                    explained(),
                    private.Watcher(self._follow),
                    _Exports(self._fix),
                ):
                    self._fix(call(model, self._batch))

    def mlps(self) -> list[Hidden]:
        fixed = {self._root(x) for x in self._layers if x in self._fixed or not _widens(x)}
        readers: dict[nn.Module, list[nn.Module]] = defaultdict(list)
        for layer, sources in self._sources.items():
            roots = {None if each is None else self._root(each) for each in sources}
            for root in (each for each in roots if each is not None):
                readers[root].append(layer)
                if len(roots) > 1 or not is_plain_linear(layer):
                    fixed.add(root)
        return [
            Hidden(tuple(x for x in self._layers if self._root(x) is root), tuple(found))
            for root, found in readers.items()
            if root not in fixed
        ]

    def _root(self, layer: nn.Module) -> nn.Module:
        while layer in self._joined:
            layer = self._joined[layer]
        return layer

    def _enter(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._is_inside = True
        x = (*args, *kwargs.values())[0]
        self._sources[layer].add(self._writers.get(x))
        self.first_readers.setdefault(layer, self._read_by.setdefault(x, layer))
        squares = tokens_of(channels_last(layer, x), self._batch).float().square().sum(0)
        self.squares[layer] = squares + self.squares.get(layer, 0)

    def _leave(self, layer: nn.Module, _inputs: Any, output: Any) -> None:
        self._is_inside = False
        if isinstance(output, torch.Tensor):
            self._writers[output] = layer

    def _follow(self, operator: Any, arguments: Any, result: Any) -> None:
        tensors = tensors_in(arguments)
        self.used.update(map(id, tensors))
        if self._is_inside:
            return
        for owner in (self._owners[id(x)] for x in tensors if id(x) in self._owners):
            self._fixed.add(owner)
            self._sources[owner].add(None)
        followed = [x for x in tensors if x in self._writers]
        if not followed:
            return
        if (
            (torch.Tag.pointwise in operator.tags or operator.overloadpacket in _COPIES)
            and isinstance(result, torch.Tensor)
            and all(x.shape[-1:] == result.shape[-1:] for x in followed)
            and all(x.shape[-1:].numel() == 1 for x in tensors if x not in self._writers)
        ):
            first, *others = dict.fromkeys(self._root(self._writers[x]) for x in followed)
            self._joined |= dict.fromkeys(others, first)
            self._writers[result] = first
        else:
            self._fix(followed)

    def _fix(self, tree: Any) -> None:
        """Something else sees these channels."""
        self._fixed.update(self._writers[x] for x in tensors_in(tree) if x in self._writers)
