"""Load and run a Transformers sequence classifier, for both `check` and `fix`.

The reference is `transformers.pipeline("text-classification")` with `truncation=True`, on one row at a time.
Texts are tokenized exactly as written. Rows are batched and padded only in ways that keep their logits.
"""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec, to_device
from pib_bench.models.bfloat16 import precision_context
from pib_bench.models.checkpoint import explain_load_errors, fingerprint, open_checkpoint
from pib_bench.models.devices import forward_kernels
from pib_bench.models.output_checks import (
    find_used_parameters,
    move_and_verify,
    outputs_match,
    sample_outputs,
    tensors_close,
    using_settings,
)
from pib_bench.models.tokenization import declared_positions, limit_to_position_table
from pib_bench.results.records import Precision
from pib_bench.training.loop import batches
from pib_bench.training.micro_batches import batch_compatibility_keys, bucket_by_length

# Rows of one text each, or of a pair of texts each.
Texts = Sequence[Sequence[str]]
# A row's inputs to the model, such as its `input_ids`, without padding.
Encoded = dict[str, list[int]]
Side = Literal["right", "left"]

# The number of rows that are tokenized at a time.
CHUNK_ROWS = 2000
PADDING_TOLERANCE = 1e-4
_MICRO_BATCH_TOKENS = 2048
_TRIAL_PADDING = 5
# A tokenizer without a length limit reports one so large that its own truncation would overflow.
NO_LIMIT = 10**6
# A model in memory may compute in half precision.
_COPY_TOLERANCE = 0.1
# These heads may have the very names and shapes of a sequence classifier's.
_OTHER_HEADS = ("ForTokenClassification", "ForMultipleChoice", "ForQuestionAnswering")
_PRETRAINING_LAYER = re.compile(
    r"(^|\.)(pooler|cls|\w*lm_head|lm_loss|pred_layer|sop_classifier|qa_outputs|vocab_\w+|\w*predictions)\."
)


class Padding(NamedTuple):
    """The token id with which rows are padded to one length, and the side on which it is added."""

    token_id: int
    side: Side


class SequenceClassifier:
    """A Transformers model with a sequence classification head, and its tokenizer.

    The model is loaded on the CPU. A subclass checks or replaces the head, and then calls `_start`.

    Args:
        spec: The model to load.
        device: The device that it will run on.

    Attributes:
        name: The model's name, for messages and results.
        revision: Its commit on the Hub, if it has one.
        model: The Transformers model.
        tokenizer: Its tokenizer.
        device: The device that the model is on.
        embedding: The token embedding, or None if it is not a plain `nn.Embedding`.
        max_tokens: The length to which rows are truncated.
        hash: A fingerprint of the model as it was loaded, for cache keys.
        padding: A way to pad that leaves the logits unchanged, or None if there is none.
    """

    hash: str
    padding: Padding | None

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._checkpoint = open_checkpoint(spec, device, lambda _: AutoModelForSequenceClassification)
        self.spec = spec
        self.name = spec.name
        self.revision = self._checkpoint.revision
        self.model = self._checkpoint.model
        self.tokenizer = self._checkpoint.tokenizer
        self.device = torch.device("cpu")
        self.embedding = _token_embedding(self.model)

        self._text_config = self.model.config.get_text_config()
        self._forward_arguments = inspect.signature(self.model.forward).parameters

        # The tokenizer's limit holds, unless the model cannot read that many tokens.
        tokenizer_limit = int(min(self.tokenizer.model_max_length, NO_LIMIT))
        self.max_tokens = limit_to_position_table(self.model, tokenizer_limit)
        positions = declared_positions(self.model.config)
        if positions and positions < self.max_tokens and not self._accepts_position(2 * positions):
            self.max_tokens = positions

    @property
    def labels(self) -> list[str]:
        """The name of each of the model's outputs."""
        config = self.model.config
        return [str(config.id2label[output]) for output in range(config.num_labels)]

    @property
    def pad_id(self) -> int:
        """The id that the head takes for padding. If it knows none, the last and rarest stands in."""
        pad_id = self._text_config_id("pad_token_id")
        if pad_id is not None:
            return pad_id
        return 0 if self.embedding is None else int(self.embedding.num_embeddings) - 1

    def encode(self, rows: Texts) -> list[Encoded]:
        """Tokenize and truncate rows.

        Raises:
            PibBenchError: A row has no tokens, or a token that the model has no embedding for.
        """
        encoded = self._tokenize(rows, truncation=True, max_length=self.max_tokens)
        for texts, inputs in zip(rows, encoded, strict=True):
            if not inputs["input_ids"]:
                raise PibBenchError(
                    f"The tokenizer of {self.name} finds no token in the text {texts[0][:40]!r}, "
                    "so the model cannot classify it. Remove such rows."
                )
            largest_id = max(inputs["input_ids"])
            if not self._has_embedding(largest_id):
                raise PibBenchError(
                    f"The tokenizer of {self.name} gives the id {largest_id}, "
                    f"but it has {self.embedding.num_embeddings} embeddings."
                )
        return encoded

    def count_too_long(self, rows: Texts) -> int:
        """Count the rows that have more than `max_tokens` tokens, and so are truncated."""
        count = 0
        for chunk in batches(rows, CHUNK_ROWS):
            count += sum(len(inputs["input_ids"]) > self.max_tokens for inputs in self._tokenize(chunk))
        return count

    def micro_batches(
        self, rows: Sequence[Encoded], pad: bool
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Split rows into micro-batches, and yield each one's row indices and its inputs on the CPU.

        Rows of different lengths share a micro-batch only if `pad` is set and the model has a safe `padding`.
        """
        ids = [row["input_ids"] for row in rows]
        padding = self.padding if pad else None
        keys = batch_compatibility_keys(ids, self._text_config_id("eos_token_id"), padding is not None)
        if self._text_config_id("pad_token_id") is None:
            # A decoder's head would mistake such a row's last token for padding, so the row runs alone.
            for index, row_ids in enumerate(ids):
                if row_ids[-1] == self.pad_id:
                    keys[index] = index
        for indices in bucket_by_length(list(map(len, ids)), keys, self.device, _MICRO_BATCH_TOKENS):
            yield indices, collate([rows[index] for index in indices], padding)

    def forward(self, inputs: Mapping[str, Tensor], precision: Precision = "float32") -> Tensor:
        """Run one micro-batch, and return its logits in float32 on the model's device."""
        arguments: dict[str, Any] = {name: to_device(tensor, self.device) for name, tensor in inputs.items()}
        if "use_cache" in self._forward_arguments:
            arguments["use_cache"] = False
        settings: dict[str, object] = {"return_dict": True}
        # Without a pad id, a decoder's head reads the last token, and accepts only one row at a time.
        if len(inputs["input_ids"]) > 1 and self._text_config_id("pad_token_id") is None:
            settings["pad_token_id"] = self.pad_id
        with (
            using_settings(self.model, **settings),
            forward_kernels(self.device),
            precision_context(precision, self.device),
        ):
            logits: Tensor = self.model(**arguments).logits
        return logits.float()

    @torch.no_grad()
    def logits(self, rows: Sequence[Encoded], precision: Precision = "float32", pad: bool = False) -> Tensor:
        """Return the rows' logits on the CPU, in evaluation mode. The defaults give those of `pipeline`."""
        self.model.eval()
        logits = torch.empty(len(rows), self.model.config.num_labels)
        for indices, inputs in self.micro_batches(rows, pad):
            logits[indices] = self.forward(inputs, precision).cpu()
        return logits

    # Validating the head.

    def _random_weights(self) -> list[str]:
        """Return the names of the weights that the logits depend on, and that the checkpoint lacks."""
        missing = self._checkpoint.missing_weights
        if not missing:
            return []
        with torch.enable_grad(), explain_load_errors(self.name, "head"):
            used = find_used_parameters(self.model, self.forward(collate([self._sample()])))
        unused = dict(self.model.named_parameters()).keys() - used.keys()
        return sorted(missing - unused)

    def _why_head_is_untrained(self) -> str | None:
        """Say why the checkpoint has no trained head for whole texts, or return None if it has one."""
        for class_name in self.model.config.architectures or ():
            if class_name.endswith(_OTHER_HEADS):
                return f"it is a {class_name}"
        random_weights = self._random_weights()
        if random_weights:
            return f"its checkpoint lacks {random_weights[0]}, which would be random"
        return None

    def _why_head_differs(self, given: object) -> str | None:
        """Say why the loaded model is not the one that was trained, or return None if nothing shows that.

        An unknown class name shows nothing, since wrappers such as FSDP and subclasses that change only the
        loss leave theirs. Nor do unused entries such as class weights, or the head of a second task.

        Args:
            given: The user's `model` argument. If it is a model in memory, the copy is compared with it.
        """
        config = self.model.config
        custom_code = getattr(config, "auto_map", {}).get("AutoModelForSequenceClassification", "")
        custom_class = custom_code.rpartition(".")[2]
        if custom_class != type(self.model).__name__ and custom_class in (config.architectures or ()):
            return f"its class {custom_class} is loaded only with {option_name('trust_remote_code', True)}"
        for name, outputs in self._unused_layers().items():
            # A layer of this width could have fed the classifier.
            if outputs >= self._text_config.hidden_size and outputs != self._text_config.vocab_size:
                return f"it has a layer that the usual head lacks, {name}"
        if isinstance(given, nn.Module):
            return self._why_copy_differs(given)
        return None

    def _why_copy_differs(self, given: nn.Module) -> str | None:
        """Say why the loaded copy of a model in memory is another model, or return None if it is not."""
        try:
            expected = sample_outputs(given)
        except Exception as error:  # The user's own `forward` may raise anything.
            return f"it fails on sample token ids ({summarize_error(error)})"
        actual = sample_outputs(self.model)
        if not outputs_match(actual, expected, _COPY_TOLERANCE):
            return "a saved copy of it gives other scores"
        # The tolerance above is absolute for small logits, which is too lenient for code that is not copied.
        is_own_class = not type(given).__module__.startswith(("transformers", "peft.", "torch."))
        if is_own_class and not tensors_close(torch.cat(actual), torch.cat(expected), _COPY_TOLERANCE):
            return f"a saved copy of it, which lacks your class {type(given).__name__}, gives other scores"
        return None

    def _unused_layers(self) -> dict[str, int]:
        """Return the number of outputs of each head layer in the checkpoint that the model does not load."""
        base_modules = {self.model.base_model_prefix, *dict(self.model.base_model.named_children())}
        # A second copy of the model, such as a moving average or a teacher, has these names after a prefix.
        copy_suffixes = tuple(f".{name}" for name in self.model.state_dict())
        layers = {}
        for name, shape in sorted(self._checkpoint.unused_weight_shapes().items()):
            if len(shape) < 2 or "weight" not in name or name.partition(".")[0] in base_modules:
                continue
            if not name.endswith(copy_suffixes) and not _PRETRAINING_LAYER.search(name):
                layers[name] = shape[0]
        return layers

    # Measuring how the model behaves.

    def _start(self, device: torch.device) -> None:
        """Hash the finished model, find out how it can be padded, and move it to its device."""
        parameters = dict(self.model.named_parameters())
        # The problem type changes no logit, so it must not change the hash.
        with using_settings(self.model, problem_type="single_label_classification"):
            self.hash = fingerprint(self._checkpoint, self.model, parameters, SAMPLE_TEXT)
        # The trials run on the CPU, since an index out of range would break CUDA for the whole process.
        paddings = (Padding(self.pad_id, "right"), Padding(self.pad_id, "left"))
        self.padding = next(filter(self._ignores_padding, paddings), None)

        def move() -> None:
            self.model.to(device)
            self.device = device

        move_and_verify(self.name, device, move, self._sample_logits)

    def _sample_logits(self) -> list[Tensor]:
        """Return logits from each kind of batch that will be run, to compare a device with the CPU."""
        logits = [*sample_outputs(self.model), self.forward(collate([self._sample()]))]
        if self.padding:
            logits.append(self.forward(self._padded_sample(self.padding)))
        return logits

    def _sample(self) -> Encoded:
        """Return the model's inputs for a sample sentence."""
        return self._tokenize([[SAMPLE_TEXT]], truncation=True, max_length=self.max_tokens)[0]

    def _padded_sample(self, padding: Padding) -> dict[str, Tensor]:
        """Return a batch of two copies of the sample sentence, each with some padding."""
        sample = self._sample()
        return collate([sample, sample], padding, len(sample["input_ids"]) + _TRIAL_PADDING)

    @torch.no_grad()
    def _ignores_padding(self, padding: Padding) -> bool:
        """Test whether padding leaves the logits unchanged. Some heads mistake it for the end of the text."""
        try:
            expected = self.forward(collate([self._sample()]))
            return tensors_close(self.forward(self._padded_sample(padding)), expected, PADDING_TOLERANCE)
        except (RuntimeError, IndexError, ValueError):
            return False

    @torch.no_grad()
    def _accepts_position(self, position: int) -> bool:
        """Test whether the model can read a token at a position. Rotary and relative ones have no limit."""
        if "position_ids" not in self._forward_arguments:
            return False
        inputs = collate([self._sample()])
        inputs["position_ids"] = position + torch.arange(inputs["input_ids"].shape[1])[None]
        try:
            self.forward(inputs)
        except (RuntimeError, IndexError, ValueError):
            return False
        return True

    # Tokens.

    def _tokenize(self, rows: Texts, **options: Any) -> list[Encoded]:
        """Return each row's inputs as the tokenizer gives them for that row alone, with these options."""
        if not rows:
            return []
        columns = [list(column) for column in zip(*rows, strict=True)]
        batch = self.tokenizer(*columns, verbose=False, **options)
        encoded = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        for index, texts in enumerate(rows):
            # A tokenizer may drop an empty second text with its separator, but only outside a batch.
            if not all(texts):
                encoded[index] = dict(self.tokenizer(*texts, verbose=False, **options))
        return encoded

    def _has_embedding(self, token_id: object) -> bool:
        """Return whether a value is a token id that the model can read."""
        if not isinstance(token_id, int) or token_id < 0:
            return False
        return self.embedding is None or token_id < self.embedding.num_embeddings

    def _text_config_id(self, name: str) -> int | None:
        """Return a token id from the model's configuration, or None if it has no valid one by that name."""
        token_id: int | None = getattr(self._text_config, name, None)
        return token_id if self._has_embedding(token_id) else None


def collate(rows: Sequence[Encoded], padding: Padding | None = None, width: int = 0) -> dict[str, Tensor]:
    """Stack rows into tensors. With `padding`, they are padded to the longest row, or to `width`."""
    token_id, side = padding or Padding(0, "right")
    width = width or max(len(row["input_ids"]) for row in rows)
    tensors = {}
    for name in rows[0]:
        filler = token_id if name == "input_ids" else 0
        padded = []
        for row in rows:
            fillers = [filler] * (width - len(row[name]))
            padded.append(row[name] + fillers if side == "right" else fillers + row[name])
        tensors[name] = torch.tensor(padded)
    return tensors


def _token_embedding(model: Any) -> Any:
    """Return a model's input embedding, or None if that is not a plain `nn.Embedding`."""
    try:
        embedding = model.get_input_embeddings()
    except (AttributeError, NotImplementedError):
        return None
    return embedding if isinstance(embedding, nn.Embedding) else None
