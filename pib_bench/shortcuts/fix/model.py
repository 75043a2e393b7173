"""Load a Transformers model as a sequence classifier for the user's classes, to fine-tune and save.

It tokenizes with a saved and reloaded tokenizer, so that the measured results hold for the saved model.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.adapters import save_without_generation_config
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec
from pib_bench.models.bfloat16 import bfloat16_autocast
from pib_bench.models.checkpoint import (
    Checkpoint,
    explain_load_errors,
    fingerprint,
    open_checkpoint,
    quiet_transformers,
)
from pib_bench.models.fast_layers import is_faster_in_bfloat16
from pib_bench.models.output_checks import (
    BFLOAT16_TOLERANCE,
    move_and_verify,
    outputs_match,
    sample_outputs,
    tensors_close,
)
from pib_bench.models.tokenization import TRUNCATION_LENGTH, TextTokenizer
from pib_bench.results.notes import Note
from pib_bench.shortcuts.label_map import map_labels
from pib_bench.training.learner import DivergedError, require_finite
from pib_bench.training.micro_batches import batch_compatibility_keys, bucket_by_length

Texts = Sequence[tuple[str, ...]]
Encoded = dict[str, list[int]]
_PIECE_TOKENS = 2048
_CHUNK_ROWS = 2000
_PADDING_TOLERANCE = 1e-4
_HEAD_SPREAD = 0.02


class Reading(NamedTuple):
    """A classifier's outputs for some rows.

    Attributes:
        logits: The logits, with shape (rows, classes).
        features: The inputs of the last linear layer, from which it computed the logits.
    """

    logits: Tensor
    features: Tensor


class TrainableClassifier:
    """A Transformers model with a classification head for the user's classes.

    The checkpoint's own last layer is kept if it is trained, has an output for each of the user's labels, and
    `spec.random_init` is off. Otherwise it is initialised anew.

    Args:
        spec: The model to load.
        device: The device to train on.
        names: The user's spelling of each normalised label, in the order of the outputs.
        seed: Seeds a new last layer.
        label_map: The user's mapping from the checkpoint's labels to theirs, if any.

    Attributes:
        may_know_rows: Whether the checkpoint may have been fine-tuned on the user's table already.
        own_head: The checkpoint's last layer if it is kept, with the user's class index for each of its
            outputs (-1 for a class that the table lacks). Otherwise None.
        last_layer: The linear layer that gives the logits.
        hash: A fingerprint of the model before training, for the checkpoints' cache key.
        max_tokens: The length to which texts are truncated.
        embedding: The token embedding, or None if it is not a plain `nn.Embedding`.
        pads_safely: Whether padding leaves the model's outputs unchanged.
        notes: Messages for the user on how the model was set up.
    """

    def __init__(
        self,
        spec: ModelSpec,
        device: torch.device,
        names: Mapping[str, str],
        seed: int,
        label_map: Mapping[Any, Any] | None = None,
    ) -> None:
        self._label_map = label_map
        checkpoint = open_checkpoint(spec, device, lambda _: AutoModelForSequenceClassification)
        self.spec, self.revision, self.model = spec, checkpoint.revision, checkpoint.model
        self.device = torch.device("cpu")
        self.notes: list[Note] = []
        self.may_know_rows = False
        self.own_head: tuple[nn.Linear, list[int]] | None = None
        self._require_body(checkpoint)
        self.last_layer = self._new_last_layer(checkpoint, names, seed)
        self.hash = fingerprint(checkpoint, self.model, dict(self.model.named_parameters()), SAMPLE_TEXT)
        self.max_tokens = min(TextTokenizer(spec, checkpoint).max_tokens, TRUNCATION_LENGTH)
        self.embedding = self._token_embedding()
        self._embeddings = float("inf") if self.embedding is None else len(self.embedding.weight)
        # The original tokenizer is the one to save, since some copy the files that they were loaded from.
        self._first_tokenizer = checkpoint.tokenizer
        self.tokenizer = self._as_saved(checkpoint.tokenizer)
        self.pads_safely = self._choose_padding()
        # After the trials, since an index that they put out of range would break CUDA for the whole process.
        self.device = device
        move_and_verify(spec.name, device, lambda: self.model.to(device), lambda: sample_outputs(self.model))

    def encode(self, rows: Texts, cut: bool = True) -> list[Encoded]:
        """Tokenize rows of one or two texts, without padding. They are truncated unless `cut` is False."""
        columns = map(list, zip(*rows, strict=True))
        encoded = self.tokenizer(*columns, truncation=cut, verbose=False)
        if (last := max(max(ids, default=0) for ids in encoded["input_ids"])) >= self._embeddings:
            raise PibBenchError(
                f"The tokenizer of {self.spec.name} gives the id {last}, "
                f"but it has {self._embeddings} embeddings."
            )
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]

    def count_too_long(self, rows: Texts) -> int:
        """Count the rows that have more than `max_tokens` tokens, and so are truncated."""
        chunks = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return sum(
            len(row["input_ids"]) > self.max_tokens for chunk in chunks for row in self.encode(chunk, False)
        )

    def pieces(self, rows: Texts, pad: bool) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Split rows into micro-batches of limited size, and yield each one's row indices and inputs.

        Rows of different lengths share a micro-batch only if `pad` is set and padding is safe for this model.
        """
        encoded = self.encode(rows)
        ids = [row["input_ids"] for row in encoded]
        kinds = batch_compatibility_keys(ids, self.tokenizer.eos_token_id, pad and self.pads_safely)
        for piece in bucket_by_length(list(map(len, ids)), kinds, self.device, _PIECE_TOKENS):
            yield piece, self._inputs([encoded[number] for number in piece])

    @torch.no_grad()
    def read(self, rows: Texts) -> Reading:
        """Run the model in eval mode and without padding, as `transformers.pipeline` does by default."""
        self.model.eval()
        layer = self.last_layer
        found = Reading(torch.empty(len(rows), layer.out_features), torch.empty(len(rows), layer.in_features))
        for start in range(0, len(rows), _CHUNK_ROWS):
            for piece, inputs in self.pieces(rows[start : start + _CHUNK_ROWS], pad=False):
                places = [start + number for number in piece]
                found.logits[places], found.features[places] = self._forward(inputs)
        return found

    @torch.no_grad()
    def own_answers(self, reading: Reading) -> list[int]:
        """Apply the checkpoint's original last layer to some features, and return the user's class indices.

        A class that the table lacks gives -1.
        """
        assert self.own_head
        layer, classes = self.own_head
        return [classes[output] for output in layer(reading.features).argmax(dim=1).tolist()]

    @torch.no_grad()
    def suits_bfloat16(self) -> bool:
        """Return whether bfloat16 is faster for this model, and gives nearly the same features as float32."""
        if not is_faster_in_bfloat16(self.model, self.device):
            return False
        inputs = self._inputs(self.encode([(SAMPLE_TEXT,)]))
        exact = self._forward(inputs).features
        try:
            with bfloat16_autocast(self.device):
                return outputs_match([self._forward(inputs).features.float()], [exact], BFLOAT16_TOLERANCE)
        except (RuntimeError, TypeError, ValueError, DivergedError, PibBenchError):
            return False

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the model's state dict on the CPU."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def save(self, folder: Path) -> None:
        """Save the model and its tokenizer in a folder that `transformers.pipeline` can load."""
        with quiet_transformers():
            save_without_generation_config(self.model, folder)
            self._first_tokenizer.save_pretrained(folder)

    def _inputs(self, rows: list[Encoded], **padding: Any) -> dict[str, Tensor]:
        """Pad tokenized rows into tensors on the model's device. `padding` goes to the tokenizer's `pad`."""
        padded = self.tokenizer.pad(rows, verbose=False, **padding)
        return {name: torch.tensor(values, device=self.device) for name, values in padded.items()}

    def _forward(self, inputs: Mapping[str, Tensor]) -> Reading:
        """Run one batch, and capture the last layer's inputs with a forward hook."""
        calls: list[tuple[Tensor, Tensor]] = []
        with self.last_layer.register_forward_hook(lambda _, given, out: calls.append((given[0], out))):
            logits = require_finite(self.model(**inputs).logits)
        # A decoder's head scores every token and keeps one. Find that token by matching the logits.
        features, scores = (part.reshape(len(logits), -1, part.shape[-1]) for part in calls[-1])
        kept = torch.arange(len(logits)), (scores - logits[:, None]).abs().sum(dim=2).argmin(dim=1)
        if not tensors_close(scores[kept], logits):
            raise PibBenchError(f"The scores of {self.spec.name} do not come from one last linear layer.")
        return Reading(logits.cpu(), features[kept].cpu())

    def _require_body(self, checkpoint: Checkpoint) -> None:
        """Raise `PibBenchError` if the checkpoint lacks base model weights, which would stay random."""
        prefix = f"{self.model.base_model_prefix}."
        # A pooler belongs to the head, although it is stored in the base model.
        lacking = [
            n for n in sorted(checkpoint.missing_weights) if n.startswith(prefix) and "pooler" not in n
        ]
        if lacking:
            raise PibBenchError(
                f"The checkpoint of {self.spec.name} lacks {len(lacking)} weights, such as {lacking[0]}, "
                "which would be left random."
            )

    def _new_last_layer(self, checkpoint: Checkpoint, names: Mapping[str, str], seed: int) -> nn.Linear:
        """Replace the last layer by one with an output for each of the user's classes, and update the config.

        If the old layer was trained for the same labels, its weights are copied.
        """
        config, classes = self.model.config, list(names.values())
        layers = [
            (path, layer)
            for path, layer in self.model.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == config.num_labels
        ]
        if not layers:
            raise PibBenchError(f"The head of {self.spec.name} does not end in a linear layer.")
        path, old = layers[-1]
        new = nn.Linear(old.in_features, len(classes), bias=old.bias is not None)
        nn.init.normal_(new.weight, std=_HEAD_SPREAD, generator=torch.Generator().manual_seed(seed))
        if new.bias is not None:
            nn.init.zeros_(new.bias)
        if not self.spec.random_init and f"{path}.weight" not in checkpoint.missing_weights:
            if order := self._trained_outputs(names):
                new.load_state_dict({name: tensor[order] for name, tensor in old.state_dict().items()})
                self.own_head = old, [order.index(n) if n in order else -1 for n in range(old.out_features)]
            else:
                self.notes.append(
                    "The model's own head is of another kind or for other labels, so its last layer starts "
                    f"anew. If they are yours by other names, say so with {option_name('label_map')}."
                )
        self.model.set_submodule(path, new)
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: number for number, name in enumerate(classes)}
        config.problem_type, self.model.num_labels = "single_label_classification", len(classes)
        return new

    def _trained_outputs(self, names: Mapping[str, str]) -> list[int] | None:
        """Return the checkpoint's output index for each class, or None if its head does not fit them.

        It also sets `may_know_rows`.
        """
        config = self.model.config
        theirs = [str(config.id2label[number]) for number in range(config.num_labels)]
        # Its labels may be the user's under other names, or unnamed, as Trainer leaves them.
        self.may_know_rows = len(theirs) == len(names)
        try:
            mapping = map_labels(theirs, names, self._label_map, of_model=True)
        except PibBenchError:
            if self._label_map:
                raise
            return None
        if not set(names.values()) <= set(mapping.yours):
            return None
        self.may_know_rows = True
        if type(self.model).__name__ not in (config.architectures or ()):
            return None
        self.notes.append(f"Training goes on from the model's own head. {mapping.notes[0]}")
        self.notes += mapping.notes[1:]
        return [mapping.yours.index(name) for name in names.values()]

    def _token_embedding(self) -> Any:
        """Return the model's input embedding, or None if that is not a plain `nn.Embedding`."""
        try:
            found = self.model.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            return None
        return found if isinstance(found, nn.Embedding) else None

    def _as_saved(self, tokenizer: Any) -> Any:
        """Set the tokenizer's padding and maximum length, and return a copy that was saved and reloaded.

        A setting that does not survive saving then cannot affect the measured results.
        """
        config = self.model.config.get_text_config()
        # Decoders often have no pad token, or one without an embedding.
        choices = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0)
        pad = next(choice for choice in choices if choice is not None and 0 <= choice < self._embeddings)
        if pad != tokenizer.pad_token_id:
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad)
        config.pad_token_id = self.model.config.pad_token_id = pad
        settings = {
            "model_max_length": self.max_tokens,
            "padding_side": "right",
        }
        for name, value in settings.items():
            setattr(tokenizer, name, value)
        tokenizer.init_kwargs |= settings
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            quiet_transformers(),
            explain_load_errors(self.spec.name, "tokenizer's copy"),
        ):
            tokenizer.save_pretrained(folder)
            return AutoTokenizer.from_pretrained(
                folder, config=self.model.config, trust_remote_code=self.spec.trust_remote_code
            )

    @torch.no_grad()
    def _choose_padding(self) -> bool:
        """Pad on a side that leaves the model's outputs unchanged, and return whether there is one."""
        trial = self.encode([(SAMPLE_TEXT,)])
        alone = self._forward(self._inputs(trial)).features
        width = min(len(trial[0]["input_ids"]) + 5, self.max_tokens)
        for side in ("right", "left"):
            padded = self._inputs(trial, padding="max_length", max_length=width, padding_side=side)
            if tensors_close(self._forward(padded).features, alone, _PADDING_TOLERANCE):
                self.tokenizer.padding_side = self._first_tokenizer.padding_side = side
                return True
        self.notes.append("Padding changes this model's scores, so give `pipeline` no `batch_size`.")
        return False
