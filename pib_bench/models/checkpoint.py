"""Load a Transformers model and its tokenizer, with clear errors, and compute the hash that identifies it."""

import hashlib
import inspect
import json
import logging
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.modeling_utils import load_state_dict
from transformers.utils import logging as transformers_logging

from pib_bench._util.hashing import digest
from pib_bench._util.hub import restoring_download_bars
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.adapters import require_peft, save_merged
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.checkpoint_files import CheckpointFiles, find_checkpoint_files
from pib_bench.models.memory import require_memory

_log = logging.getLogger(__name__)

# Seeds every weight that is not read from the checkpoint, so that each process gets the same model.
_RANDOM_INIT_SEED = 0
# These keys of a configuration do not affect the hidden states.
_UNHASHED_CONFIG = ("_name_or_path", "transformers_version", "architectures", "id2label", "label2id", "dtype")


@dataclass(frozen=True)
class Checkpoint:
    """A loaded Transformers model with its tokenizer.

    Attributes:
        model: The model, in float32 and evaluation mode, on the CPU.
        tokenizer: Its Transformers tokenizer.
        revision: The Hub commit that it came from, or None for a local model.
        missing_weights: The names of the model's weights that the files lack, and that are therefore random.
            It is empty under `random_init`, which reads no weights.
        unused_weights: The names of the weights in the files that the model has no place for.
        weight_files: The files that the weights were read from. It is empty if an adapter was merged.
    """

    model: Any
    tokenizer: Any
    revision: str | None
    missing_weights: frozenset[str]
    unused_weights: frozenset[str] = frozenset()
    weight_files: tuple[Path, ...] = ()

    def unused_weight_shapes(self) -> dict[str, torch.Size]:
        """Read the shape of each unused tensor from the files, by its name."""
        shapes = {}
        for path in self.weight_files:
            if not self.unused_weights or path.suffix == ".json":
                continue
            for name, value in load_state_dict(str(path), map_location="meta", weights_only=True).items():
                if name in self.unused_weights and isinstance(value, torch.Tensor):
                    shapes[name] = value.shape
        return shapes


def open_checkpoint(
    spec: ModelSpec, device: torch.device, head_class: Callable[[Any], Any] | None = None
) -> Checkpoint:
    """Load a model and its tokenizer on the CPU.

    A PEFT adapter is merged into its base model, except under `random_init`, which ignores the adapter.

    Args:
        spec: Which model to load, and how.
        device: Where the caller will run the model. It is used only to check that the model fits there.
        head_class: Takes the model's configuration and returns the class to load, such as
            `AutoModelForCausalLM`. By default the class is `AutoModel`, which has no head.
    """
    files = find_checkpoint_files(spec)
    merges_adapter = files.has_adapter and not spec.random_init
    if merges_adapter:
        require_peft(f"The adapter {spec.name}")
    # Each of the `*_files` calls downloads those files into the folder that Transformers then reads.
    files.config_files()
    with quiet_transformers(), torch.random.fork_rng(devices=[]), ExitStack() as stack:
        folder = files.base.folder
        with explain_load_errors(spec.name, "configuration"):
            config = _load_config(spec, folder)
        _require_usable_model(spec, config, device)
        tokenizer = _load_tokenizer(spec, files, config)

        if merges_adapter:
            _log.info("Merging the adapter %s into the weights of %s...", spec.name, files.base.name)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            with explain_load_errors(spec.name, "adapter"):
                save_merged(files, config, folder)
                config = _load_config(spec, folder)

        model_class = head_class(config) if head_class else AutoModel
        weight_files = () if spec.random_init else tuple(files.weight_files())
        torch.default_generator.manual_seed(_RANDOM_INIT_SEED)
        with explain_load_errors(spec.name, "weights"):
            model, missing_weights, unused_weights = _load_model(model_class, spec, folder, config)
    if merges_adapter:
        weight_files = ()
    commit = files.requested.commit
    return Checkpoint(model.eval(), tokenizer, commit, missing_weights, unused_weights, weight_files)


def _load_config(spec: ModelSpec, folder: Path) -> Any:
    # `trust_remote_code` is always passed, since Transformers would otherwise ask on the terminal.
    config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
    # Other implementations, such as FlashAttention, may need half precision on a GPU, or code from the Hub.
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None
    return config


def _require_usable_model(spec: ModelSpec, config: Any, device: torch.device) -> None:
    """Raise an error for a model that does not take text or is too large, before its weights download."""
    model_class: Any = AutoModel
    custom_classes = getattr(config, "auto_map", {})
    if "AutoModel" not in custom_classes and "AutoModelForSequenceClassification" in custom_classes:
        model_class = AutoModelForSequenceClassification
    with explain_load_errors(spec.name, "configuration"), torch.device("meta"):
        empty_model = model_class.from_config(deepcopy(config), trust_remote_code=spec.trust_remote_code)
    if empty_model.main_input_name != "input_ids":
        raise PibBenchError(
            f"{spec.name} is not a text model: {config.model_type} reads {empty_model.main_input_name}."
        )
    require_memory(spec, *count_parameters(encoder_of(empty_model)), device)


def _load_tokenizer(spec: ModelSpec, files: CheckpointFiles, config: Any) -> Any:
    files.tokenizer_files()
    repository = files.tokenizer
    config = deepcopy(config)
    # Transformers corrects some tokenizers by their Hub id, which a local folder's path does not show.
    config.name_or_path = spec.saved.origin if spec.saved else repository.name
    try:
        with explain_load_errors(spec.name, "tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(
                repository.folder, config=config, trust_remote_code=spec.trust_remote_code
            )
    except PibBenchError as error:
        if repository.outage and not any(file.startswith("tokenizer") for file in repository.file_sizes):
            raise repository.outage from error
        raise
    # Without tokenizer files, Transformers silently builds a vocabulary that has only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise repository.missing_file_error(
            f"{spec.name} has no tokenizer files. Save its tokenizer beside the weights."
        )
    return tokenizer


def _load_model(
    model_class: Any, spec: ModelSpec, folder: Path, config: Any
) -> tuple[Any, frozenset[str], frozenset[str]]:
    """Return the model, the names of the weights that its files lack, and the names of those left unused."""
    # Under AdamW, half-precision weights overflow, or their updates round to nothing.
    options = {"dtype": torch.float32, "trust_remote_code": spec.trust_remote_code}
    if spec.random_init:
        return model_class.from_config(config, **options), frozenset(), frozenset()
    # With `use_kernels`, Transformers fetches kernels from the Hub whenever the model changes mode on a GPU.
    model, report = model_class.from_pretrained(
        folder, config=config, weights_only=True, use_kernels=False, output_loading_info=True, **options
    )
    # A pickle keeps a weight's strides. Fused AdamW ignores them, and so would corrupt a sliced weight.
    for weight in model.parameters():
        weight.data = weight.data.contiguous()
    return model, frozenset(report["missing_keys"]), frozenset(report["unexpected_keys"])


def encoder_of(model: Any) -> Any:
    """Return the encoder of an encoder-decoder model, and any other model unchanged."""
    has_decoder = "decoder_input_ids" in inspect.signature(model.forward).parameters
    return model.get_encoder() if has_decoder else model


def count_parameters(model: nn.Module) -> tuple[int, int]:
    """Return the number of a model's parameters, and the number in its largest embedding matrix."""
    total = sum(parameter.numel() for parameter in model.parameters())
    embeddings = [module.weight.numel() for module in model.modules() if isinstance(module, nn.Embedding)]
    return total, max(embeddings, default=0)


def fingerprint(checkpoint: Checkpoint, encoder: nn.Module, used_weights: Collection[str], text: str) -> str:
    """Return a SHA-256 hash that identifies a model, whatever its name or folder.

    It covers the configuration, the tokenizer, the parameters in use, the saved buffers, and the files that
    define the classes of any custom code. Of a pure-Python tokenizer, it covers only the vocabulary and the
    sample's token ids.

    Args:
        checkpoint: The loaded model and tokenizer.
        encoder: The module whose parameters and buffers are hashed. It must be on the CPU.
        used_weights: The names, within `encoder`, of the parameters to hash.
        text: A sample text, whose token ids are hashed too.
    """
    config = json.loads(checkpoint.model.config.to_json_string(use_diff=False))
    hashed_config = {key: value for key, value in config.items() if key not in _UNHASHED_CONFIG}
    # This call must come before `to_str`, since it resets the truncation that an earlier call left behind.
    sample_ids = checkpoint.tokenizer(text)["input_ids"]
    backend = getattr(checkpoint.tokenizer, "backend_tokenizer", None)
    tokenizer_state = backend.to_str() if backend else checkpoint.tokenizer.get_vocab()

    hasher = hashlib.sha256(digest([hashed_config, tokenizer_state, sample_ids]).encode())
    buffers = dict(encoder.named_buffers())
    for name, tensor in sorted(encoder.state_dict().items()):
        if name in used_weights or name in buffers:
            hasher.update(name.encode())
            hasher.update(tensor.float().contiguous().numpy().data)
    for path in _custom_code_files(checkpoint):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def _custom_code_files(checkpoint: Checkpoint) -> list[Path]:
    """Return the source files of the model's and tokenizer's classes that `trust_remote_code` loaded."""
    classes = {type(component) for component in (*checkpoint.model.modules(), checkpoint.tokenizer)}
    paths = {
        Path(inspect.getfile(cls)) for cls in classes if cls.__module__.startswith("transformers_modules")
    }
    return sorted(paths, key=lambda path: path.name)


@contextmanager
def explain_load_errors(name: str, part: str) -> Iterator[None]:
    """Turn any exception in a `with` block into a `PibBenchError`: "Cannot load the PART of NAME: ...".

    An exception that is already a `PibBenchError` passes through unchanged.

    Args:
        name: The model's name.
        part: What the block loads, such as "tokenizer" or "weights".
    """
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
    """Hide Transformers' warnings and progress bars during a `with` block.

    That includes its report of missing and unused weights, so callers check those themselves.
    """
    verbosity = transformers_logging.get_verbosity()
    had_progress_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    # Transformers would switch the bars of downloads along with its own.
    with restoring_download_bars():
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_progress_bars:
            with restoring_download_bars():
                transformers_logging.enable_progress_bar()
