"""Hugging Face's `generate`, on a cache that stays in one place."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import torch

from sateen.torch import _private as private
from sateen.torch._optimize.stand_in import Route, StandIn, stand_in

# Capacities are powers of two from here. Attention does not read the unfilled part.
_LEAST_CAPACITY = 512
_MOST_IDLE_CACHES = 2
_MODES = ("greedy_search", "sample", "beam_search", "beam_sample")
_TOKENS = ("input_ids", "inputs_embeds", "position_ids", "token_type_ids")


class Caches:
    """The engine is prepared for a cache's addresses, so the latest ones are kept."""

    def __init__(self) -> None:
        self._idle: list[tuple[Hashable, Any]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrowed(self, model: Any, batch: int, length: int) -> Iterator[Any]:
        """Yields an empty cache, or None if the model needs another kind."""
        capacity, device = max(_LEAST_CAPACITY, 1 << (length - 1).bit_length()), model.device
        autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        key = (
            batch,
            capacity,
            device,
            stream,
            model.dtype,
            autocast,
            torch.is_inference_mode_enabled(),
        )
        with self._lock:
            found = [at for at, each in enumerate(self._idle) if each[0] == key]
            cache = self._idle.pop(found[0])[1] if found else None
        if cache is None:
            cache = _static_cache(model, batch, capacity)
        else:
            cache.reset()
        yield cache
        with self._lock:
            self._idle = [(key, cache)] * (cache is not None) + self._idle[: _MOST_IDLE_CACHES - 1]


def generate(model: Any, eager: Any, route: Route, caches: Caches, args: Any, kwargs: Any) -> Any:
    """`eager` is the model as PyTorch may run it without changing it."""
    with contextlib.ExitStack() as borrowed:
        borrow = partial(caches.borrowed, eager)
        twin = stand_in(
            model, route, _Generator, lambda *sizes: borrowed.enter_context(borrow(*sizes))
        )
        return twin.generate(*args, **kwargs)


class _Generator(StandIn):
    __slots__ = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # One graph then serves prompts of every length.
        for tokens in (kwargs.get(name) for name in _TOKENS):
            if (
                _is_ours(kwargs.get("past_key_values"))
                and tokens is not None
                and tokens.shape[1] > 1
            ):
                private.mark_dynamic(tokens, 1)
        return super().__call__(*args, **kwargs)

    def get_encoder(self, *args: Any, **kwargs: Any) -> Any:
        return stand_in(self._original.get_encoder(*args, **kwargs), self._route)

    def get_compiled_call(self, _: object) -> Callable[..., Any]:
        """With a static cache, Hugging Face would hand the call to torch.compile once more."""
        return self

    def create_masks_for_generate(self, **given: Any) -> Any:
        """Pads the mask to the cache, and leaves the rest to the model's graph."""
        from transformers.masking_utils import create_masks_for_generate

        cache, mask = given["past_key_values"], given["attention_mask"]
        own = getattr(self._original, "create_masks_for_generate", None)
        if own or not _is_ours(cache):
            return (own or create_masks_for_generate)(**given)
        return torch.nn.functional.pad(mask, (0, cache.layers[0].max_cache_len - mask.shape[1]))

    def _prepare_cache_for_generation(
        self,
        generation_config: Any,
        model_kwargs: dict[str, Any],
        generation_mode: Any,
        batch_size: int,
        max_cache_length: int,
    ) -> Any:
        model, settings, cache = self._original, generation_config, None
        if (
            model._can_compile_fullgraph
            and not model.config.is_encoder_decoder
            and generation_mode in _MODES
            and settings.use_cache
            and settings.cache_implementation in (None, "static")
            and not settings.return_dict_in_generate  # which hands the cache to the caller
            and model_kwargs.get("past_key_values") is None
            and len(set(getattr(model, "hf_device_map", {}).values())) < 2
        ):
            batch = batch_size * max(settings.num_beams, settings.num_return_sequences)
            cache = self._context(batch, max_cache_length)
        if cache is None:
            return model._prepare_cache_for_generation(
                settings, model_kwargs, generation_mode, batch_size, max_cache_length
            )
        model_kwargs["past_key_values"] = cache
        return None


def _is_ours(cache: Any) -> bool:
    return hasattr(cache, "_kept_by_sateen")


def _static_cache(model: Any, batch: int, capacity: int) -> Any:
    from transformers.cache_utils import StaticCache, StaticLayer

    cache: Any = StaticCache(model.config.get_text_config(decoder=True), capacity)
    # A sliding window counts its place in Python, and would be traced for each.
    if any(type(layer) is not StaticLayer for layer in cache.layers):
        return None
    # Only the model knows the shapes and the type of its keys and values.
    token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
    seen = model.forward(input_ids=token, use_cache=True).past_key_values
    for layer, sample in zip(cache.layers, seen.layers, strict=False):
        if sample.keys is None:
            return None
        layer.lazy_initialization(
            *(x.expand(batch, -1, -1, -1) for x in (sample.keys, sample.values))
        )
    cache.reorder_cache, cache._kept_by_sateen = partial(_reorder, cache.layers), True
    return cache if len(seen.layers) == len(cache.layers) else None


def _reorder(layers: list[Any], beams: torch.Tensor) -> None:
    """In place, and only the part that is filled."""
    length = int(layers[0].cumulative_length)
    for tensor in (x[:, :, :length] for layer in layers for x in (layer.keys, layer.values)):
        tensor.copy_(tensor.index_select(0, beams))
