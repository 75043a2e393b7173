"""Give a Transformers model a classification head for the user's classes, to fine-tune and save it.

The saved model keeps the user's configuration, apart from its labels. It tokenizes with a saved and reloaded
tokenizer, so that the measured results hold for the saved model.
"""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoTokenizer

from pib_bench.data.labels import Labels
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.adapters import save_without_generation_config
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec
from pib_bench.models.checkpoint import explain_load_errors, quiet_transformers
from pib_bench.models.fast_layers import is_faster_in_bfloat16
from pib_bench.models.output_checks import BFLOAT16_TOLERANCE, outputs_match, tensors_close
from pib_bench.models.packing import MAX_PACKED_WIDTH, block_diagonal_mask
from pib_bench.results.notes import Note
from pib_bench.results.records import Precision
from pib_bench.shortcuts.classifier import (
    CHUNK_ROWS,
    NO_LIMIT,
    PADDING_TOLERANCE,
    Padding,
    SequenceClassifier,
    Side,
    Texts,
    collate,
)
from pib_bench.shortcuts.label_map import LabelMap, map_labels
from pib_bench.training.learner import DivergedError, require_finite

_NEW_LAYER_STD = 0.02


class Reading(NamedTuple):
    """A classifier's outputs for some rows.

    Attributes:
        logits: The logits, with shape (rows, classes).
        features: The inputs of the last linear layer, from which it computed the logits.
    """

    logits: Tensor
    features: Tensor


class OriginalHead(NamedTuple):
    """The last layer that the user's model came with.

    Attributes:
        layer: The layer, on the CPU.
        classes: The index of the user's class for each of its outputs, or -1 if the table lacks that class.
    """

    layer: nn.Linear
    classes: list[int]

    def predictions(self, logits: Tensor) -> list[int]:
        """Return the index of the user's class that each row of the layer's logits predicts, or -1."""
        return [self.classes[output] for output in logits.argmax(dim=1).tolist()]

    def in_class_order(self, logits: Tensor) -> Tensor:
        """Keep the first output for each of the user's classes, in their order. Each must have one."""
        return logits[:, [self.classes.index(index) for index in range(max(self.classes) + 1)]]


class _FullMask(NamedTuple):
    """A token-by-token attention mask that a model accepts: whether it is causal, and up to which length."""

    causal: bool
    max_tokens: int


class TrainableClassifier(SequenceClassifier):
    """A Transformers model with a classification head for the user's classes.

    Training goes on from the checkpoint's last layer if that is trained, its labels can be matched with the
    user's, and `spec.random_init` is off. Otherwise the layer is initialised anew.

    Args:
        spec: The model to load.
        device: The device to train on.
        classes: The user's classes, in the order of the outputs.
        seed: Seeds a new last layer.
        label_map: The user's mapping from the checkpoint's labels to theirs, if any.
        given: The user's `model` argument. If it is a model in memory, the copy is compared with it.

    Attributes:
        may_know_rows: Whether the checkpoint has a trained classification head, for whatever labels, and so
            may have been fine-tuned on the user's rows.
        original_labels: The name of each of the checkpoint's outputs.
        original_head: The checkpoint's last layer if training goes on from it, and otherwise None.
        last_layer: The linear layer that gives the logits.
        has_new_outputs: Whether any output of that layer is initialised anew.
        notes: Messages for the user on how the model was set up.
    """

    def __init__(
        self,
        spec: ModelSpec,
        device: torch.device,
        classes: Labels,
        seed: int,
        label_map: Mapping[Any, Any] | None = None,
        given: object = None,
    ) -> None:
        super().__init__(spec, device)
        self.notes: list[Note] = []
        self._require_base_model()
        path, old_layer = self._find_last_layer()
        self._last_layer_path = path
        self.may_know_rows = self._has_trained_head(path)
        self.original_labels = self.labels
        self.original_head = None
        if self.may_know_rows:
            self.original_head = self._match_head(old_layer, classes, label_map, given)
        self.last_layer = self._replace_last_layer(path, old_layer, list(classes.names.values()), seed)
        trained_classes = self.original_head.classes if self.original_head else []
        self.has_new_outputs = not set(range(len(classes.names))) <= set(trained_classes)

        # The loaded tokenizer is the one to save, since some copy the files that they were loaded from.
        self._loaded_tokenizer = self.tokenizer
        self._complete_tokenizer()
        self.tokenizer = self._reloaded_tokenizer()
        self._full_mask = None if device.type == "cpu" else self._find_full_mask()
        self._start(device)

    def read(self, rows: Texts) -> Reading:
        """Run the model in evaluation mode and without padding, as `transformers.pipeline` does."""
        self.model.eval()
        logits = torch.empty(len(rows), self.last_layer.out_features)
        features = torch.empty(len(rows), self.last_layer.in_features)
        for start in range(0, len(rows), CHUNK_ROWS):
            encoded = self.encode(rows[start : start + CHUNK_ROWS])
            for indices, inputs in self.micro_batches(encoded, pad=False):
                positions = [start + index for index in indices]
                logits[positions], features[positions] = self._read_micro_batch(inputs)
        return Reading(logits, features)

    @torch.no_grad()
    def original_logits(self, rows: Texts) -> Tensor:
        """Return the logits of the user's own model, as in `check`. Call it before training."""
        assert self.original_head
        reloaded_tokenizer = self.tokenizer
        self.tokenizer = self._loaded_tokenizer
        try:
            features = self.read(rows).features
        finally:
            self.tokenizer = reloaded_tokenizer
        logits: Tensor = self.original_head.layer(features)
        return logits

    def restore_original_head(self) -> None:
        """Put the user's own last layer back. Its outputs get the table's names, if those tell them apart."""
        assert self.original_head
        layer, classes = self.original_head
        pairs = zip(classes, self.original_labels, strict=True)
        names = [theirs if index < 0 else self.labels[index] for index, theirs in pairs]
        self.last_layer = layer.to(self.device)
        self.model.set_submodule(self._last_layer_path, self.last_layer)
        self._name_outputs(names if len(set(names)) == len(names) else self.original_labels)

    def training_micro_batches(
        self, rows: Texts, precision: Precision
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Split a training batch into padded micro-batches, and yield each one's row indices and inputs."""
        for indices, inputs in self.micro_batches(self.encode(rows), pad=True):
            if self._full_mask and inputs["input_ids"].shape[1] <= self._full_mask.max_tokens:
                inputs = _with_full_mask(inputs, self._full_mask.causal, precision)
            yield indices, inputs

    def suits_bfloat16(self) -> bool:
        """Return whether bfloat16 is faster for this model, and gives nearly the same features as float32."""
        if not is_faster_in_bfloat16(self.model, self.device):
            return False
        inputs = collate([self._sample()])
        expected = self._read_micro_batch(inputs).features
        try:
            actual = self._read_micro_batch(inputs, "bfloat16").features
        except (RuntimeError, TypeError, ValueError, DivergedError, PibBenchError):
            return False
        return outputs_match([actual.float()], [expected], BFLOAT16_TOLERANCE)

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the model's state dict on the CPU."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def save(self, folder: Path) -> None:
        """Save the model and its tokenizer in a folder that `transformers.pipeline` can load."""
        try:
            with quiet_transformers():
                save_without_generation_config(self.model, folder)
                self._save_tokenizer(folder)
        except (OSError, SafetensorError):
            raise
        except Exception as error:  # Transformers refuses a configuration with many unrelated types.
            raise PibBenchError(f"Transformers cannot save {self.name}: {summarize_error(error)}") from error

    @torch.no_grad()
    def _read_micro_batch(self, inputs: Mapping[str, Tensor], precision: Precision = "float32") -> Reading:
        """Run one micro-batch, and capture the last layer's inputs with a forward hook."""
        calls: list[tuple[Tensor, Tensor]] = []
        with self.last_layer.register_forward_hook(lambda _, args, output: calls.append((args[0], output))):
            logits = self.forward(inputs, precision)
        # A decoder's head scores every token and keeps one. Find that token by matching the logits.
        features, scores = (tensor.reshape(len(logits), -1, tensor.shape[-1]) for tensor in calls[-1])
        rows = torch.arange(len(logits), device=logits.device)
        tokens = (scores - logits[:, None]).abs().sum(dim=2).argmin(dim=1)
        logits = require_finite(logits.cpu())
        if not tensors_close(scores[rows, tokens].cpu(), logits):
            raise PibBenchError(f"The scores of {self.name} do not come from one last linear layer.")
        return Reading(logits, features[rows, tokens].cpu())

    # The head.

    def _require_base_model(self) -> None:
        """Raise `PibBenchError` if the checkpoint lacks base model weights, which would stay random."""
        prefix = f"{self.model.base_model_prefix}."
        # A pooler belongs to the head, although it is stored in the base model.
        random_weights = self._random_weights()
        missing = [name for name in random_weights if name.startswith(prefix) and "pooler" not in name]
        if missing:
            raise PibBenchError(
                f"The checkpoint of {self.name} lacks {len(missing)} weights, such as {missing[0]}, "
                "which would be left random."
            )

    def _find_last_layer(self) -> tuple[str, nn.Linear]:
        """Return the linear layer that gives the logits, after its path in the model."""
        for path, layer in reversed(list(self.model.named_modules())):
            if isinstance(layer, nn.Linear) and layer.out_features == self.model.config.num_labels:
                return path, layer
        raise PibBenchError(f"The head of {self.name} does not end in a linear layer.")

    def _has_trained_head(self, last_layer_path: str) -> bool:
        """Return whether the checkpoint has a trained output layer, under the usual name or another."""
        if self.spec.random_init:
            return False
        if f"{last_layer_path}.weight" not in self._checkpoint.missing_weights:
            return True
        return any(outputs < self._text_config.hidden_size for outputs in self._unused_layers().values())

    def _match_head(
        self, layer: nn.Linear, classes: Labels, label_map: Mapping[Any, Any] | None, given: object
    ) -> OriginalHead | None:
        """Match a trained last layer's outputs with the user's classes, or return None if it is of no use."""
        reason = self._why_head_is_untrained() or self._why_head_differs(given)
        if reason:
            self.notes.append(f"The model's last layer starts anew, since {reason}.")
            return None
        mapping = self._map_labels(classes, label_map)
        if len(self.labels) < 2 or mapping is None or not any(mapping.yours):
            self.notes.append(
                "The model's own head is for other labels, so its last layer starts anew. "
                f"If they are yours by other names, say so with {option_name('label_map')}."
            )
            return None
        self.notes.append(f"Training goes on from the model's own head. {mapping.notes[0]}")
        self.notes += mapping.notes[1:]
        names = list(classes.names.values())
        return OriginalHead(layer, [-1 if name is None else names.index(name) for name in mapping.yours])

    def _map_labels(self, classes: Labels, label_map: Mapping[Any, Any] | None) -> LabelMap | None:
        """Match the model's labels with the user's. A failure is an error only if they gave `label_map`."""
        try:
            return map_labels(self.labels, classes, label_map, of_model=True)
        except PibBenchError:
            if label_map:
                raise
            return None

    @torch.no_grad()
    def _replace_last_layer(self, path: str, old: nn.Linear, classes: list[str], seed: int) -> nn.Linear:
        """Replace the last layer by one with an output for each class, and update the configuration.

        A class takes the weights of the first output of `original_head` that stands for it, if there is one.
        """
        new = nn.Linear(old.in_features, len(classes), bias=old.bias is not None)
        nn.init.normal_(new.weight, std=_NEW_LAYER_STD, generator=torch.Generator().manual_seed(seed))
        if new.bias is not None:
            nn.init.zeros_(new.bias)
        old_classes = self.original_head.classes if self.original_head else []
        for index in set(old_classes) - {-1}:
            for new_tensor, old_tensor in zip(new.parameters(), old.parameters(), strict=True):
                new_tensor[index] = old_tensor[old_classes.index(index)]
        self.model.set_submodule(path, new)

        self._name_outputs(classes)
        config = self.model.config
        if config.problem_type not in (None, "single_label_classification"):
            # Training uses a softmax, which `pipeline` would not apply for another problem type.
            self.notes.append(
                f"The saved model gives one label for each text, in place of {config.problem_type}."
            )
            config.problem_type = "single_label_classification"
        return new

    def _name_outputs(self, names: list[str]) -> None:
        self.model.config.id2label = dict(enumerate(names))
        self.model.config.label2id = {name: index for index, name in enumerate(names)}
        self.model.num_labels = len(names)

    # The tokenizer.

    def _complete_tokenizer(self) -> None:
        """Set what the saved model needs to truncate and batch texts, without changing any prediction.

        The length limit is lowered only if the model would fail on longer rows. Padding is set up only for a
        checkpoint that has no trained head.
        """
        tokenizer = self.tokenizer
        if self.max_tokens < min(tokenizer.model_max_length, NO_LIMIT):
            tokenizer.model_max_length = self.max_tokens
        if not self.may_know_rows:
            self._set_up_padding()
        pad_id = tokenizer.pad_token_id
        if pad_id is not None and not self._pipeline_can_pad(tokenizer.padding_side):
            self.notes.append("Padding changes this model's scores, so give `pipeline` no `batch_size`.")

    def _set_up_padding(self) -> None:
        """Fill in a missing pad token, as decoders often need, and pad on a side that keeps the logits."""
        tokenizer = self.tokenizer
        choices = (
            self._text_config_id("pad_token_id"),
            tokenizer.pad_token_id,
            tokenizer.eos_token_id,
            tokenizer.unk_token_id,
            0,
        )
        pad_id = next(filter(self._has_embedding, choices))
        self._text_config.pad_token_id = self.model.config.pad_token_id = pad_id
        if not self._has_embedding(tokenizer.pad_token_id):
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad_id)
        for side in (tokenizer.padding_side, "right", "left"):
            if self._pipeline_can_pad(side):
                tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = side
                return

    def _pipeline_can_pad(self, side: Side) -> bool:
        """Return whether the tokenizer's own pad token, on this side, leaves the logits unchanged."""
        return self._ignores_padding(Padding(self.tokenizer.pad_token_id, side))

    def _save_tokenizer(self, folder: Path) -> None:
        """Save the tokenizer that was loaded with the model."""
        # This call resets the truncation of the last one, which would otherwise be saved.
        self._loaded_tokenizer(SAMPLE_TEXT, verbose=False)
        self._loaded_tokenizer.save_pretrained(folder)

    def _reloaded_tokenizer(self) -> Any:
        """Save and reload the tokenizer, so that a setting that saving loses cannot affect the results."""
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            quiet_transformers(),
            explain_load_errors(self.name, "tokenizer's copy"),
        ):
            self._save_tokenizer(Path(folder))
            return AutoTokenizer.from_pretrained(
                folder, config=self.model.config, trust_remote_code=self.spec.trust_remote_code
            )

    # The attention mask on an accelerator.

    @torch.no_grad()
    def _find_full_mask(self) -> _FullMask | None:
        """Find a token-by-token attention mask that gives the same logits as the usual padding mask.

        Transformers reads a padding mask on the host to see whether it can be skipped, and so waits for the
        device in every forward pass. It uses a full mask as it is.
        """
        padding = Padding(self.pad_id, "right")
        if not self._ignores_padding(padding):
            return None
        sample = self._sample()
        # A full mask overrides a sliding window, so the trial has a row of the greatest length to be allowed.
        for max_length in (MAX_PACKED_WIDTH, MAX_PACKED_WIDTH // 2):
            length = min(max_length, self.max_tokens)
            long_row = {name: (row[:-1] * length)[: length - 1] + row[-1:] for name, row in sample.items()}
            inputs = collate([long_row, sample], padding)
            for causal in (False, True):
                try:
                    actual = self.forward(_with_full_mask(inputs, causal, "float32"))
                    if tensors_close(actual, self.forward(inputs), PADDING_TOLERANCE):
                        return _FullMask(causal, length)
                except Exception:  # A model that does not accept such a mask may raise anything.
                    return None
        return None

    def _sample_logits(self) -> list[Tensor]:
        logits = super()._sample_logits()
        if self._full_mask and self.padding:
            inputs = _with_full_mask(self._padded_sample(self.padding), self._full_mask.causal, "float32")
            logits.append(self.forward(inputs))
        return logits


def _with_full_mask(inputs: dict[str, Tensor], causal: bool, precision: Precision) -> dict[str, Tensor]:
    """Replace a micro-batch's padding mask by a mask that says which tokens each token may attend to."""
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    return inputs | {"attention_mask": block_diagonal_mask(inputs["attention_mask"], causal, dtype)}
