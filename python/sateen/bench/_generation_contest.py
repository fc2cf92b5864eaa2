"""A language model with random weights: a whole `generate`, or one decoding step in an engine."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers

from sateen.bench._contest import Run
from sateen.bench._model_suites import DENSE, Model, Venue
from sateen.bench._results import Measurement, WrongResultError
from sateen.bench._timing import CpuTimer, GpuWallTimer, interleave
from sateen.torch import build, optimize, quantize

_SATEEN = "Sateen"
_WARM_UP_CALLS = 3
_STEP_CAPACITY = 512
# Vocabulary, width, hidden width, blocks, heads and key heads.
_SHAPES = {
    "llama-3.2-1b": (128256, 2048, 8192, 16, 32, 8),
    "smollm2-135m": (49152, 576, 1536, 30, 9, 3),
}


class GenerationContest:
    """Making one does the slow work. Needs `torch.no_grad()`."""

    def __init__(self, model: Model, venue: Venue) -> None:
        assert model.tokens is not None
        assert model.new_tokens is not None
        self._model, self._venue = model, venue
        torch.manual_seed(0)
        self._plain = plain = _llama(model.architecture, venue)
        self._ours = plain
        if model.format is not None:
            self._ours = copy.deepcopy(plain)
            # The head is tied to the embedding, so only its own name chooses it.
            formats = dict.fromkeys(("*", "lm_head"), model.format)
            quantize(self._ours, formats, activations=model.rounds_tokens)
        shape = model.batch, model.tokens
        self._prompt = torch.randint(plain.config.vocab_size, shape, device=venue.device)
        self.runs = self._one_step() if venue.engine else self._whole(model.new_tokens)
        for run in self.runs.values():
            for _ in range(_WARM_UP_CALLS):
                run(0)

    def measure(self) -> Measurement:
        """Raises WrongResultError if a contender's tokens are wrong."""
        timer = CpuTimer if self._venue.device == "cpu" else GpuWallTimer
        timers = {name: timer(run, 1) for name, run in self.runs.items()}
        for name in timers:
            if name in (_SATEEN, DENSE) or not self._venue.engine:
                self._check(name, timers[name].results[0])
        times = interleave(timers, timer.ROUNDS)
        tokens = self._model.batch * (1 if self._venue.engine else self._prompt.shape[1])
        return Measurement(
            shape=str(self._model),
            neighbour=False,
            flops=2 * self._plain.num_parameters() * tokens,
            config="",
            tuned=False,
            sateen_us=times.pop(_SATEEN),
            peers_us=times,
            untuned=None,
            pattern=None,
            others_us={},
        )

    def profile(self) -> list[str]:
        return []

    def _whole(self, new_tokens: int) -> dict[str, Run]:
        def run(generate: Callable[..., torch.Tensor], **more: Any) -> Run:
            mask = torch.ones_like(self._prompt)
            return lambda _: generate(
                self._prompt, attention_mask=mask, max_new_tokens=new_tokens, **more
            )

        fast: Any = optimize(self._ours, (self._prompt,))
        # With a static cache, Hugging Face compiles the step on a GPU.
        static = {} if self._venue.device == "cpu" else {"cache_implementation": "static"}
        return {
            _SATEEN: run(fast.generate),
            self._venue.peers[0]: run(self._plain.generate, **static),
        }

    def _one_step(self) -> dict[str, Run]:
        def step(model: Any) -> Run:
            engine = build(_Step(model, self._prompt[:, :-1]), (last := self._prompt[:, -1:],))
            return lambda _: engine(last)

        if DENSE in self._venue.peers:
            return {_SATEEN: step(self._ours), DENSE: step(self._plain)}
        # These peers move as many bytes as the weights have, and do nothing else.
        nbytes = sum(each.nbytes for each in self._plain.parameters())
        memory = torch.zeros(2, nbytes // 8, device=self._venue.device)
        return {
            _SATEEN: step(self._ours),
            "read": lambda _: memory.sum(),
            "copy": lambda _: memory[0].copy_(memory[1])[:1],
        }

    def _check(self, name: str, result: torch.Tensor) -> None:
        """Rounding may change a choice, so each token need only be among PyTorch's best."""
        text = torch.cat((self._prompt, result.argmax(-1)), 1) if self._venue.engine else result
        start = self._prompt.shape[1]
        model = self._ours if name == _SATEEN else self._plain
        logits = model(text[:, :-1]).logits[:, start - 1 :].float()
        lag = logits.amax(-1, keepdim=True) - logits.gather(-1, text[:, start:, None])
        allowed = max(16 * torch.finfo(self._plain.dtype).eps, 1e-4) * logits.abs().max()
        if not (lag <= allowed).all():
            raise WrongResultError(
                f"{name} is wrong: a token's logit lags the best by {lag.max():.3g}"
            )


class _Step(torch.nn.Module):
    """The logits after one more token. Every call is at the same position."""

    def __init__(self, model: Any, prompt: torch.Tensor) -> None:
        super().__init__()
        self.model = model
        self.cache: Any = transformers.StaticCache(model.config, _STEP_CAPACITY)
        model(prompt, past_key_values=self.cache)
        for number, layer in enumerate(self.cache.layers):
            for name in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{name}_{number}", getattr(layer, name))
        self.eval()

    def forward(self, token: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(token, past_key_values=self.cache).logits
        for layer in self.cache.layers:
            layer.cumulative_length.sub_(1)
        return logits


def _llama(architecture: str, venue: Venue) -> Any:
    names = (
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
    )
    sizes: dict[str, Any] = dict(zip(names, _SHAPES[architecture], strict=True))
    config = transformers.LlamaConfig(
        **sizes, tie_word_embeddings=True, eos_token_id=None, pad_token_id=0
    )
    with torch.device(venue.device):
        make: Any = transformers.AutoModelForCausalLM.from_config
        model = make(config, dtype=getattr(torch, venue.dtype))
    return model.eval()
