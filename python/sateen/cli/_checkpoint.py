"""Pretrained models, read without running any code or pickle that comes with them."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError

from sateen.cli._errors import CommandError, first_line, require
from sateen.cli._tasks import task_for
from sateen.torch import restore_sparsity
from sateen.torch._pruning.saving import recorded_patterns
from sateen.torch._quantization.foreign import loading
from sateen.torch._quantization.foreign.parts import LayoutError


class Checkpoint:
    """A model on the hub or in a folder. Its weights are read only by `load`."""

    def __init__(self, name: str) -> None:
        logging: Any = transformers.logging
        logging.set_verbosity_error()
        if not sys.stderr.isatty():
            logging.disable_progress_bar()
        # Else transformers asks the hub to convert a pickle, and waits for it.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        self.name = _hub_name(name)
        self._saved_config = self._read_config()
        if self._saved_config.model_type == "timm_wrapper":
            require("models", "timm")
        self.config = copy.deepcopy(self._saved_config)
        self.config.use_cache = False
        self.config.return_dict = True
        self.task = task_for(self.config)
        self.main_input = self._main_input()

    @property
    def takes_images(self) -> bool:
        return self.main_input == "pixel_values"

    @functools.cached_property
    def positions(self) -> int:
        """The most tokens that the model takes. RoBERTa's kin count them from after the padding."""
        rows: int = getattr(self.config, "max_position_embeddings", None) or 2**31
        with self._reading("configuration", "check config.json"), torch.device("meta"):
            model = getattr(transformers, self.task.loader).from_config(copy.deepcopy(self.config))
        tables = (x for name, x in model.named_modules() if name.endswith("position_embeddings"))
        padding = getattr(next(tables, None), "padding_idx", None)
        return rows if padding is None else rows - int(padding) - 1

    def default_dtype(self, device: str) -> str:
        if device == "cpu":
            return "float32"
        # float16 is the more precise, but a model trained in bfloat16 may overflow it.
        return "bfloat16" if self.config.dtype == torch.bfloat16 else "float16"

    def load(self, dtype: torch.dtype) -> torch.nn.Module:
        model = self._load(getattr(transformers, self.task.loader), self.config, dtype)
        # Mapped from their file, they could change unseen, and would not be packed.
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()
        return model

    def load_whole(self) -> Any:
        """The model as it was saved, with any head and its own settings, fit to be saved again."""
        loader = loading.saved_class(self.config) or getattr(transformers, self.task.loader)
        return self._load(loader, self._saved_config, torch.float32)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Explains what goes wrong while PyTorch itself moves and runs the model."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise CommandError(f"{self.name} does not fit the GPU; try --device cpu") from None
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise CommandError(
                f"PyTorch cannot run {self.name} on this input ({first_line(error)}); "
                "call it from Python with its own inputs, and pass those to sateen.torch.optimize"
            ) from None

    def tokenizer(self) -> Any:
        remedy = "save the tokenizer beside the model"
        with self._reading("tokenizer", remedy):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.name, trust_remote_code=False
            )
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise CommandError(f"{self.name} has no tokenizer; {remedy}")
        return tokenizer

    @functools.cached_property
    def image_processor(self) -> Any:
        with self._reading("image processor", "save preprocessor_config.json beside the model"):
            loader: Any = transformers.AutoImageProcessor
            return loader.from_pretrained(self.name, trust_remote_code=False)

    def _load(self, loader: Any, config: Any, dtype: torch.dtype) -> torch.nn.Module:
        with self._reading("weights", "they must be complete and in the safetensors format"):
            model, lacking = self._read_weights(loader, config, dtype)
        # Many encoders are saved without the pooler, whose output is not used here.
        missing = sorted(key for key in lacking if not key.startswith("pooler."))
        if missing:
            raise CommandError(
                f"{self.name} lacks {len(missing)} weights, such as {missing[0]}, which would be "
                "random; use a checkpoint that matches its config.json"
            )
        module: torch.nn.Module = model.eval()
        if recorded_patterns(module):
            with self._reading("patterns", "or remove 'sateen_patterns' from its config.json"):
                restore_sparsity(module)
        return module

    def _read_weights(self, loader: Any, config: Any, dtype: torch.dtype) -> tuple[Any, list[str]]:
        """The model, and the weights that the checkpoint lacks."""
        if loading.settings_of(config):
            return self._read_quantized(loader, config, dtype)
        model, found = loader.from_pretrained(
            self.name,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if found["missing_keys"] and loading.is_saved_by_sateen(self.name, config):
            return self._read_quantized(loader, config, dtype)
        return model, found["missing_keys"]

    def _read_quantized(
        self, loader: Any, config: Any, dtype: torch.dtype
    ) -> tuple[Any, list[str]]:
        try:
            return loading.load(self.name, loader, config, dtype)
        except LayoutError as error:
            raise CommandError(f"cannot load {self.name}: {error}") from None

    def _read_config(self) -> Any:
        path = Path(self.name)
        if os.path.exists(path) and not (path / "config.json").is_file():
            raise CommandError(
                f"{self.name} is not a folder with a config.json; "
                "name the folder that save_pretrained wrote"
            )
        with self._reading("configuration", "the model must be one that transformers includes"):
            try:
                config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            except (OSError, HFValidationError):
                if os.path.isdir(path):
                    raise
                raise CommandError(
                    f"cannot find the model '{self.name}' as a folder, in timm or on Hugging Face; "
                    "check the name and the connection, and for a private model set HF_TOKEN"
                ) from None
        # This entry names the file of weights, and overrides use_safetensors.
        if ".safetensors" not in (getattr(config, "transformers_weights", None) or ".safetensors"):
            raise CommandError(f"{self.name} has pickled weights; convert them to safetensors")
        return config

    def _main_input(self) -> str:
        mapping = getattr(transformers, self.task.loader)._model_mapping
        found = mapping.get(type(self.config), None)
        model_class = found[0] if isinstance(found, tuple) else found
        main_input = getattr(model_class, "main_input_name", None)
        if self.config.is_encoder_decoder or main_input not in ("input_ids", "pixel_values"):
            raise CommandError(
                f"{self.name} is a {self.config.model_type} model, and this command takes only "
                "encoders, classifiers and language models of one text or image; "
                "use sateen.torch.optimize from Python"
            )
        return str(main_input)

    @contextlib.contextmanager
    def _reading(self, part: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except CommandError:
            raise
        except Exception as error:  # the parsers beneath transformers share no exception type
            raise CommandError(
                f"cannot read the {part} of {self.name} ({first_line(error)}); {remedy}"
            ) from None


def _hub_name(name: str) -> str:
    """A name that timm knows stands for its weights on the hub, which transformers can load."""
    if os.path.exists(name):
        return name
    if "/" in name or importlib.util.find_spec("timm") is None:
        return name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    from timm.models import _registry as registry

    if not registry.is_model(name):
        return name
    try:
        weights = registry.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        weights = None
    if weights is None or not weights.hf_hub_id:
        known = registry.list_pretrained(f"{name.partition('.')[0]}.*")
        remedy = f"it has {', '.join(known)}" if known else "choose another model"
        raise CommandError(f"timm has no weights on Hugging Face for {name}; {remedy}")
    return str(weights.hf_hub_id).rstrip("/")
