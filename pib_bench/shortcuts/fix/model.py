"""A Transformers classifier with the user's classes, which reads texts as its saved copy will."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.agreement import BFLOAT16_ERROR, agree, move_checked, trial_outputs
from pib_bench.models.backbone import TRIAL_TEXT, ModelSpec
from pib_bench.models.bfloat16 import in_bfloat16
from pib_bench.models.fingerprint import fingerprint
from pib_bench.models.hub import Checkpoint, explained, open_checkpoint, quiet_transformers
from pib_bench.models.merging import save_plainly
from pib_bench.models.token_states import same
from pib_bench.models.tokenizing import TRUNCATED_TOKENS, Tokenizing
from pib_bench.models.tuning import gains_by_bfloat16
from pib_bench.results.notes import Note
from pib_bench.shortcuts.label_map import map_labels
from pib_bench.training.batching import batch_kinds, padded_groups
from pib_bench.training.learner import DivergedError, require_finite

Texts = Sequence[tuple[str, ...]]
Encoded = dict[str, list[int]]
_PIECE_TOKENS = 2048
_CHUNK_ROWS = 2000
_PADDING_TOLERANCE = 1e-4
_HEAD_SPREAD = 0.02


class Reading(NamedTuple):
    """Each row's scores, and what the last layer made them from."""

    logits: Tensor
    features: Tensor


class TrainableClassifier:
    """Opens a model with one output for each of `names`, which has each label's name in their order."""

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
        # The checkpoint's last layer, if it was trained for these labels, and the class of each of its
        # outputs.
        self.own_head: tuple[nn.Linear, list[int]] | None = None
        self._require_body(checkpoint)
        self.last_layer = self._new_last_layer(checkpoint, names, seed)
        self.hash = fingerprint(checkpoint, self.model, dict(self.model.named_parameters()), TRIAL_TEXT)
        self.max_tokens = min(Tokenizing(spec, checkpoint).max_tokens, TRUNCATED_TOKENS)
        self.embedding = self._token_embedding()
        self._embeddings = float("inf") if self.embedding is None else len(self.embedding.weight)
        # It is the one to save, since some tokenizers copy the files that they were loaded from.
        self._first_tokenizer = checkpoint.tokenizer
        self.tokenizer = self._as_saved(checkpoint.tokenizer)
        self.pads_safely = self._choose_padding()
        # After the trials, since an index that they put out of range would break CUDA for the whole process.
        self.device = device
        move_checked(spec.name, device, lambda: self.model.to(device), lambda: trial_outputs(self.model))

    def encode(self, rows: Texts, cut: bool = True) -> list[Encoded]:
        columns = map(list, zip(*rows, strict=True))
        encoded = self.tokenizer(*columns, truncation=cut, verbose=False)
        if (last := max(max(ids, default=0) for ids in encoded["input_ids"])) >= self._embeddings:
            raise PibBenchError(
                f"The tokenizer of {self.spec.name} gives the id {last}, "
                f"but it has {self._embeddings} embeddings."
            )
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]

    def count_too_long(self, rows: Texts) -> int:
        chunks = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return sum(
            len(row["input_ids"]) > self.max_tokens for chunk in chunks for row in self.encode(chunk, False)
        )

    def pieces(self, rows: Texts, pad: bool) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Cut rows into batches that fit in memory, and yield each one's row numbers and inputs."""
        encoded = self.encode(rows)
        ids = [row["input_ids"] for row in encoded]
        kinds = batch_kinds(ids, self.tokenizer.eos_token_id, pad and self.pads_safely)
        for piece in padded_groups(list(map(len, ids)), kinds, self.device, _PIECE_TOKENS):
            yield piece, self._inputs([encoded[number] for number in piece])

    @torch.no_grad()
    def read(self, rows: Texts) -> Reading:
        """Classify rows without padding, as `transformers.pipeline` does."""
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
        """Answer as the model did before any training, with -1 for a class that the table lacks."""
        assert self.own_head
        layer, classes = self.own_head
        return [classes[output] for output in layer(reading.features).argmax(dim=1).tolist()]

    @torch.no_grad()
    def suits_bfloat16(self) -> bool:
        """Is the model faster in bfloat16, and does it run there, with much the same features?"""
        if not gains_by_bfloat16(self.model, self.device):
            return False
        inputs = self._inputs(self.encode([(TRIAL_TEXT,)]))
        exact = self._forward(inputs).features
        try:
            with in_bfloat16(self.device):
                return agree([self._forward(inputs).features.float()], [exact], BFLOAT16_ERROR)
        except (RuntimeError, TypeError, ValueError, DivergedError, PibBenchError):
            return False

    def weights(self) -> dict[str, Tensor]:
        """Copy the weights to the CPU, for `model.load_state_dict`."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            save_plainly(self.model, folder)
            self._first_tokenizer.save_pretrained(folder)

    def _inputs(self, rows: list[Encoded], **padding: Any) -> dict[str, Tensor]:
        padded = self.tokenizer.pad(rows, verbose=False, **padding)
        return {name: torch.tensor(values, device=self.device) for name, values in padded.items()}

    def _forward(self, inputs: Mapping[str, Tensor]) -> Reading:
        calls: list[tuple[Tensor, Tensor]] = []
        with self.last_layer.register_forward_hook(lambda _, given, out: calls.append((given[0], out))):
            logits = require_finite(self.model(**inputs).logits)
        # A decoder's head scores every token and keeps one, which its scores give away.
        features, scores = (part.reshape(len(logits), -1, part.shape[-1]) for part in calls[-1])
        kept = torch.arange(len(logits)), (scores - logits[:, None]).abs().sum(dim=2).argmin(dim=1)
        if not same(scores[kept], logits):
            raise PibBenchError(f"The scores of {self.spec.name} do not come from one last linear layer.")
        return Reading(logits.cpu(), features[kept].cpu())

    def _require_body(self, checkpoint: Checkpoint) -> None:
        prefix = f"{self.model.base_model_prefix}."
        # A pooler is a part of the head, though it lies in the body.
        lacking = [
            n for n in sorted(checkpoint.missing_weights) if n.startswith(prefix) and "pooler" not in n
        ]
        if lacking:
            raise PibBenchError(
                f"The checkpoint of {self.spec.name} lacks {len(lacking)} weights, such as {lacking[0]}, "
                "which would be left random."
            )

    def _new_last_layer(self, checkpoint: Checkpoint, names: Mapping[str, str], seed: int) -> nn.Linear:
        """Give the head the user's classes. One that was trained on the same labels is kept."""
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
        """Find the output of the checkpoint's head for each of the user's classes, if it has them all."""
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
        try:
            found = self.model.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            return None
        return found if isinstance(found, nn.Embedding) else None

    def _as_saved(self, tokenizer: Any) -> Any:
        """Set the tokenizer up, save it and load it again, so that no setting holds only here."""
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
            explained(self.spec.name, "tokenizer's copy"),
        ):
            tokenizer.save_pretrained(folder)
            return AutoTokenizer.from_pretrained(
                folder, config=self.model.config, trust_remote_code=self.spec.trust_remote_code
            )

    @torch.no_grad()
    def _choose_padding(self) -> bool:
        """Pad on a side where that changes nothing, if there is one."""
        trial = self.encode([(TRIAL_TEXT,)])
        alone = self._forward(self._inputs(trial)).features
        width = min(len(trial[0]["input_ids"]) + 5, self.max_tokens)
        for side in ("right", "left"):
            padded = self._inputs(trial, padding="max_length", max_length=width, padding_side=side)
            if same(self._forward(padded).features, alone, _PADDING_TOLERANCE):
                self.tokenizer.padding_side = self._first_tokenizer.padding_side = side
                return True
        self.notes.append("Padding changes this model's scores, so give `pipeline` no `batch_size`.")
        return False
