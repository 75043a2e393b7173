"""Open a Transformers checkpoint, and say plainly why when that fails."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from pib_bench._util.files import user_path
from pib_bench.errors import PibBenchError, option, summarize
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.memory import require_room

_RANDOM_INIT_SEED = 0


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    tokenizer: Any
    revision: str | None
    missing_weights: frozenset[str]


def open_checkpoint(
    spec: ModelSpec, device: torch.device, head_class: Callable[[Any], Any] | None = None
) -> Checkpoint:
    """Load a model and its tokenizer.

    `head_class` picks, from the configuration, the class of the model with its head.
    """
    folder = model_folder(spec)
    source, revision = (str(folder), None) if folder == user_path(spec.name) else (spec.name, folder.name)
    # An explicit False, since None makes Transformers ask at the prompt.
    options = {"revision": revision, "trust_remote_code": spec.trust_remote_code}
    with _quiet_transformers(), torch.random.fork_rng(devices=[]):
        with _explained(spec, "configuration"):
            config = AutoConfig.from_pretrained(source, **options)
            # Without weights, so that a model which cannot be used is refused before a long download.
            with torch.device("meta"):
                outline = AutoModel.from_config(deepcopy(config), trust_remote_code=spec.trust_remote_code)
        if outline.main_input_name != "input_ids":
            raise PibBenchError(
                f"{spec.name} is not a text model: {config.model_type} reads {outline.main_input_name}."
            )
        sizes = weight_counts(encoder_of(outline))
        require_room(spec, *sizes, device)
        kind = head_class(config) if head_class else AutoModel
        with _explained(spec, "tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(source, **options)
        # With no tokenizer files, Transformers makes up a vocabulary of special tokens and says nothing.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise PibBenchError(f"{spec.name} has no tokenizer files. Save its tokenizer beside the weights.")
        torch.default_generator.manual_seed(_RANDOM_INIT_SEED)
        with _explained(spec, "weights"):
            model, missing = _load_model(kind, spec, source, config, options)
    return Checkpoint(model.eval(), tokenizer, revision, frozenset(missing))


def encoder_of(model: Any) -> Any:
    """Return the part that reads a text: all of the model, unless it also takes a decoder's input."""
    has_decoder = "decoder_input_ids" in inspect.signature(model.forward).parameters
    return model.get_encoder() if has_decoder else model


def weight_counts(encoder: torch.nn.Module) -> tuple[int, int]:
    """Count all its weights, and those of its largest embedding table."""
    tables = [module.weight.numel() for module in encoder.modules() if isinstance(module, torch.nn.Embedding)]
    return sum(weight.numel() for weight in encoder.parameters()), max(tables, default=0)


def _load_model(
    kind: Any, spec: ModelSpec, source: str, config: Any, options: dict[str, Any]
) -> tuple[Any, set[str]]:
    # Half-precision weights overflow, or do not move, under AdamW.
    if spec.random_init:
        return kind.from_config(config, dtype=torch.float32, trust_remote_code=spec.trust_remote_code), set()
    model, report = kind.from_pretrained(
        source, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
    )
    return model, set(report["missing_keys"])


def model_folder(spec: ModelSpec) -> Path:
    """Find a local folder, or a Hub repository's folder in the cache, which is named after its commit."""
    folder = user_path(spec.name)
    if folder.is_dir():
        if spec.revision:
            raise PibBenchError(f"{spec.name} is a local folder, which has no revisions.")
        if not (folder / "config.json").is_file():
            raise PibBenchError(f"{spec.name} is not a model folder: it has no config.json.")
        return folder
    try:
        return Path(hf_hub_download(spec.name, "config.json", revision=spec.revision)).parent
    except hub_errors.GatedRepoError as error:
        raise PibBenchError(
            f"{spec.name} is gated. Accept its terms on the Hugging Face Hub, then run `hf auth login`."
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise PibBenchError(f"{spec.name} has no revision '{spec.revision}'.") from error
    except hub_errors.HFValidationError as error:
        raise PibBenchError(f"Unknown model '{spec.name}': it is neither a folder nor a Hub id.") from error
    except (hub_errors.EntryNotFoundError, OSError) as error:
        raise PibBenchError(
            f"Unknown model '{spec.name}': it is not a folder, and the Hugging Face Hub did not give its "
            "config.json. Check the name and your connection; a private model needs `hf auth login`."
        ) from error


@contextmanager
def _explained(spec: ModelSpec, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Transformers reports a bad checkpoint with many unrelated types.
        reason = summarize(error)
        if "trust_remote_code" in str(error):
            reason = f"it brings its own code. Pass {option('trust_remote_code', True)} if you trust it."
        elif isinstance(error, OSError) and "safetensors" in str(error):
            reason = "it has no safetensors file, and pickled weights are never loaded."
        raise PibBenchError(f"Cannot load the {part} of {spec.name}: {reason}") from error


@contextmanager
def _quiet_transformers() -> Iterator[None]:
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
