"""Open a Transformers checkpoint, and say plainly why when that fails."""

import inspect
import logging
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.lora import require_peft
from pib_bench.models.memory import require_room
from pib_bench.models.merging import save_merged
from pib_bench.models.sources import Sources, find_sources

_log = logging.getLogger(__name__)
_RANDOM_INIT_SEED = 0


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    tokenizer: Any
    revision: str | None
    missing_weights: frozenset[str]
    unused_weights: frozenset[str] = frozenset()


def open_checkpoint(
    spec: ModelSpec, device: torch.device, head_class: Callable[[Any], Any] | None = None
) -> Checkpoint:
    """Load a model and its tokenizer.

    `head_class` picks, from the configuration, the class of the model with its head.
    """
    sources = find_sources(spec)
    merges = sources.has_adapter and not spec.random_init
    if merges:
        require_peft(f"The adapter {spec.name}")
    sources.config_files()
    with quiet_transformers(), torch.random.fork_rng(devices=[]), ExitStack() as stack:
        folder = sources.base.folder
        with explained(spec.name, "configuration"):
            config = _load_config(spec, folder)
            # Without weights, so that a model which cannot be used is refused before a long download.
            with torch.device("meta"):
                outline = AutoModel.from_config(deepcopy(config), trust_remote_code=spec.trust_remote_code)
        if outline.main_input_name != "input_ids":
            raise PibBenchError(
                f"{spec.name} is not a text model: {config.model_type} reads {outline.main_input_name}."
            )
        require_room(spec, *weight_counts(encoder_of(outline)), device)
        tokenizer = _load_tokenizer(spec, sources, config)
        if merges:
            _log.info("Merging the adapter %s into the weights of %s...", spec.name, sources.base.name)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            with explained(spec.name, "adapter"):
                save_merged(sources, config, folder)
                config = _load_config(spec, folder)
        kind = head_class(config) if head_class else AutoModel
        if not spec.random_init:
            sources.weight_files()
        torch.default_generator.manual_seed(_RANDOM_INIT_SEED)
        with explained(spec.name, "weights"):
            model, *faults = _load_model(kind, spec, folder, config)
    return Checkpoint(model.eval(), tokenizer, sources.named.commit, *map(frozenset, faults))


def encoder_of(model: Any) -> Any:
    """Return the part that reads a text: all of the model, unless it also takes a decoder's input."""
    has_decoder = "decoder_input_ids" in inspect.signature(model.forward).parameters
    return model.get_encoder() if has_decoder else model


def weight_counts(encoder: torch.nn.Module) -> tuple[int, int]:
    """Count all its weights, and those of its largest embedding table."""
    tables = [module.weight.numel() for module in encoder.modules() if isinstance(module, torch.nn.Embedding)]
    return sum(weight.numel() for weight in encoder.parameters()), max(tables, default=0)


def _load_config(spec: ModelSpec, folder: Path) -> Any:
    # An explicit False, since None makes Transformers ask at the prompt.
    config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
    # Any other needs half precision on a GPU, and may be fetched from the Hub.
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None
    return config


def _load_tokenizer(spec: ModelSpec, sources: Sources, config: Any) -> Any:
    sources.tokenizer_files()
    source, config = sources.tokenizer, deepcopy(config)
    config.name_or_path = spec.saved.origin if spec.saved else source.name
    try:
        with explained(spec.name, "tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(
                source.folder, config=config, trust_remote_code=spec.trust_remote_code
            )
    except PibBenchError as error:
        if source.outage and not any(file.startswith("tokenizer") for file in source.sizes):
            raise source.outage from error
        raise
    # With no tokenizer files, Transformers makes up a vocabulary of special tokens and says nothing.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise source.lacking(f"{spec.name} has no tokenizer files. Save its tokenizer beside the weights.")
    return tokenizer


def _load_model(kind: Any, spec: ModelSpec, folder: Path, config: Any) -> tuple[Any, set[str], set[str]]:
    # Half-precision weights overflow, or do not move, under AdamW.
    options = {"dtype": torch.float32, "trust_remote_code": spec.trust_remote_code}
    if spec.random_init:
        return kind.from_config(config, **options), set(), set()
    # Or else Transformers fetches kernels from the Hub whenever the model changes its mode on a GPU.
    model, report = kind.from_pretrained(
        folder, config=config, weights_only=True, use_kernels=False, output_loading_info=True, **options
    )
    return model, set(report["missing_keys"]), set(report["unexpected_keys"])


def model_folder(spec: ModelSpec) -> Path:
    """Find a local folder, or a Hub repository's folder in the cache, which is named after its commit."""
    return find_sources(spec).named.folder


@contextmanager
def explained(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except PibBenchError:
        raise
    except Exception as error:  # Transformers reports a bad checkpoint with many unrelated types.
        reason = summarize_error(error)
        if "trust_remote_code" in str(error):
            reason = f"it brings its own code. Pass {option_name('trust_remote_code', True)} if you trust it."
        elif "for this kind of AutoModel" in str(error):
            reason = "Transformers has no model of that type without a head, or none with the one needed."
        elif isinstance(error, pickle.UnpicklingError):
            reason = "its pickle is damaged, or holds more than tensors and so could run code."
        raise PibBenchError(f"Cannot load the {part} of {name}: {reason}") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the report on unused heads. Weights that matter are checked afterwards."""
    verbosity = transformers_logging.get_verbosity()
    bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
