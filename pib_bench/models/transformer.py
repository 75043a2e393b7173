"""One path for every Transformers text model. What differs between them is measured, not listed."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.agreement import BFLOAT16_ERROR, agree, move_checked
from pib_bench.models.backbone import TRIAL_TEXT, ModelSpec, Tokens, WordTable, padded
from pib_bench.models.embedding import EmbeddingWindow
from pib_bench.models.fingerprint import fingerprint
from pib_bench.models.hub import Checkpoint, encoder_of, open_checkpoint, weight_counts
from pib_bench.models.lora import Adapters, require_peft
from pib_bench.models.memory import rounded_copy_bytes, training_bytes
from pib_bench.models.packing import MAX_PACKED_WIDTH
from pib_bench.models.token_states import ROUNDING, Packing, TokenStates, find_packing, same
from pib_bench.models.tokenizing import Tokenizing
from pib_bench.models.tuning import gains_by_bfloat16, tune
from pib_bench.results.parts import LORA_RANK, ModelInfo
from pib_bench.results.protocol import ModelKind
from pib_bench.results.texts import PAIR_SEPARATOR

# Not 0, since an expert's rounding depends on which other tokens it gets.
_CAUSAL_LEAK = 1e-4
_SHORT_ROW = 6
_NUMBER = re.compile(r"\d+")


class TransformerBackbone:
    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        if spec.lora:
            require_peft()
        checkpoint = open_checkpoint(spec, device)
        self._name = spec.name
        self._tokenizing = Tokenizing(spec, checkpoint)
        model = checkpoint.model
        # By name, since only a backward pass would show it.
        if model.config.model_type == "reformer" and not spec.frozen:
            raise PibBenchError(f"{spec.name} is a Reformer, which trains only on rows of a fixed length.")
        saved_as = model.config.architectures or ()
        is_classifier = any(name.endswith("ForSequenceClassification") for name in saved_as)
        self.drops_head = is_classifier and model.config.num_labels > 1 and not spec.random_init
        self._encoder = TokenStates(encoder_of(model), self._tokenizing.segment_break()).eval()
        has_decoder = self._encoder.model is not model
        copy_bytes = rounded_copy_bytes(spec, device)
        self.training_bytes = training_bytes(*weight_counts(self._encoder), spec.lora, copy_bytes)
        self.device = device
        self.unknown_id: int | None = checkpoint.tokenizer.unk_token_id

        table = self._token_table()
        self._known_ids = 0 if table is None else len(table)
        pad_id = int(checkpoint.tokenizer.pad_token_id or 0)
        # A pad token is often added without an embedding. Any id serves, since the mask hides it.
        self.pad_id = 0 if 0 < self._known_ids <= pad_id else pad_id
        self._trial = trial = torch.tensor(self.tokenize([TRIAL_TEXT]))
        states = self._trial_states(trial)
        self.width = states.shape[-1]
        used = self._used_weights(states, checkpoint)
        with torch.no_grad():
            if not spec.random_init:
                self._require_context(trial, states)
            self.pads_safely = self._ignores_padding(trial, states)
            direction: ModelKind = "decoder" if is_causal(self._states, trial) else "encoder"
        kind: ModelKind = "encoder-decoder" if has_decoder else direction
        self.info = ModelInfo(
            name=spec.name,
            revision=checkpoint.revision,
            weights_hash=fingerprint(checkpoint, self._encoder, used, TRIAL_TEXT),
            parameters=sum(weight.numel() for weight in used.values()),
            architecture=model.config.model_type,
            kind=kind,
            random_init=spec.random_init,
            lora_rank=LORA_RANK if spec.lora else None,
            precision=spec.precision,
        )

        with torch.random.fork_rng(devices=[]):
            self._adapters = Adapters(spec.name, self._encoder.model, used.values()) if spec.lora else None
        packing = self._widest_packing(causal=kind == "decoder")
        self._encoder.packing, self.packs_up_to = packing, packing.width if packing else 0
        table = None if spec.lora else table
        self._window = None if table is None else self._exact_window(table, trial)
        # After the trials, since an index that they put out of range would break CUDA for the whole process.
        move_checked(
            spec.name,
            device,
            lambda: setattr(self._encoder.to(device), "device", device),
            lambda: [self._states(trial), self._states(trial[:, -_SHORT_ROW:])],
        )
        self._pristine = [
            (tensor, tensor.detach().clone())
            for tensor in (
                *(() if spec.lora or spec.frozen else self._encoder.parameters()),
                *self._encoder.buffers(),
            )
            if not (self._window and tensor is table)
        ]
        # Only now, since the trials above compare states more finely than bfloat16 can.
        self._set_precision(spec)
        self._encoder.passed_trials = True

    def _widest_packing(self, causal: bool) -> Packing | None:
        """Try narrower rows too, which fit within a sliding window such as ModernBERT's."""
        for most in (MAX_PACKED_WIDTH, MAX_PACKED_WIDTH // 2):
            width = min(most, self._tokenizing.max_tokens)
            if packing := find_packing(self._encoder, self._trial[0].tolist(), width, causal, self.pad_id):
                return packing
        return None

    def _set_precision(self, spec: ModelSpec) -> None:
        precision = spec.precision
        if precision == "bfloat16" and spec.may_use_float32 and not self._suits_bfloat16():
            precision = "float32"
        tune(self._encoder, precision, self.device)
        self._encoder.mixed_precision = precision == "bfloat16"
        self.info = self.info.model_copy(update={"precision": precision})

    def _suits_bfloat16(self) -> bool:
        """Is the model faster in bfloat16, and does it run there, with much the same states?"""
        if not gains_by_bfloat16(self._encoder, self.device):
            return False
        ids, mask = padded([self._trial[0].tolist(), self._trial[0, :-2].tolist()], self.pad_id)
        with torch.no_grad():
            exact = self._encoder(ids, mask)[0]
            self._encoder.mixed_precision = True
            try:
                return agree([self._encoder(ids, mask)[0]], [exact], BFLOAT16_ERROR)
            except (RuntimeError, TypeError, ValueError):
                return False

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        rows = self._tokenizing(texts)
        if self._known_ids and (last := max(max(row, default=0) for row in rows)) >= self._known_ids:
            raise PibBenchError(
                f"The tokenizer of {self._name} gives the id {last}, but it has {self._known_ids} embeddings."
            )
        return rows

    def count_too_long(self, texts: Sequence[str]) -> int:
        return self._tokenizing.count_too_long(texts)

    def reading(self, texts: Sequence[str]) -> list[object]:
        untyped = self._encoder.omits_types and any(PAIR_SEPARATOR in text for text in texts)
        return [*self._tokenizing.reading(texts), *["pairs without token types"] * untyped]

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        self._encoder.zero_grad()
        with torch.no_grad():
            if self._encoder.training:
                # RWKV rescales its weights when the mode changes, and the copies are of evaluation mode.
                self._encoder.eval()
                if self._window:
                    self._window.close()
                self._states(self._trial)
            for tensor, pristine in self._pristine:
                tensor.copy_(pristine)
        if self._adapters:
            self._adapters.reset()
        if self._window:
            self._window.open([*vocabulary, self.pad_id])
        return self._encoder

    def resting_tensors(self) -> list[Tensor]:
        self._encoder.zero_grad()
        if self._window:
            self._window.close()
        copies = (pristine for _, pristine in self._pristine)
        return [*self._encoder.parameters(), *self._encoder.buffers(), *copies]

    def word_table(self, encoder: nn.Module) -> WordTable:
        table = self._token_table()
        return WordTable(
            table, self._window.ids if self._window else range(0 if table is None else len(table))
        )

    def _states(self, ids: Tensor) -> Tensor:
        states: Tensor = self._encoder(ids, torch.ones_like(ids))
        return states

    def _trial_states(self, trial: Tensor) -> Tensor:
        try:
            with torch.enable_grad():
                states = self._states(trial)
        except Exception as error:  # Whatever the model's own code raises.
            raise PibBenchError(f"{self._name} cannot encode text alone: {summarize_error(error)}") from error
        if states.dim() != 3 or states.shape[:2] != trial.shape:
            raise PibBenchError(f"{self._name} does not give one state for each token.")
        return states

    def _used_weights(self, states: Tensor, checkpoint: Checkpoint) -> dict[str, nn.Parameter]:
        """Find the weights behind the token states, which leaves out poolers and decoders."""
        weights = dict(self._encoder.named_parameters())
        reached = _weights_behind(states)
        # One sentence reaches few experts of a mixture, so a weight counts with its numbered siblings.
        roles = {_NUMBER.sub("", name) for name, weight in weights.items() if id(weight) in reached}
        used = {
            name: weight
            for name, weight in weights.items()
            if _NUMBER.sub("", name) in roles or not weight.requires_grad
        }
        used_ids = set(map(id, used.values()))
        left_random = sorted(
            name
            for name, weight in checkpoint.model.named_parameters()
            if name in checkpoint.missing_weights and id(weight) in used_ids
        )
        if left_random:
            raise PibBenchError(
                f"The checkpoint of {self._name} lacks {len(left_random)} weights, such as {left_random[0]}, "
                "which would be left random."
            )
        return used

    def _require_context(self, trial: Tensor, states: Tensor) -> None:
        """Refuse a model whose tokens do not see each other, as MRA without its CUDA kernel."""
        middle = trial.shape[1] // 2
        changed = torch.cat([trial.flip(1)[:, :middle], trial[:, middle:]], dim=1)
        if not torch.equal(changed, trial) and torch.equal(
            self._states(changed)[:, middle:], states[:, middle:]
        ):
            raise PibBenchError(
                f"{self._name} reads each token without its context, so it cannot learn syntax."
            )

    def _ignores_padding(self, trial: Tensor, states: Tensor) -> bool:
        longer = nn.functional.pad(trial, (0, 5), value=self.pad_id)
        mask = nn.functional.pad(torch.ones_like(trial), (0, 5))
        refilled = torch.cat([trial, trial.repeat(1, 5)[:, -5:]], dim=1)
        first, second = (self._encoder(ids, mask)[:, : trial.shape[1]] for ids in (longer, refilled))
        return same(first, second) and same(first, states, ROUNDING)

    def _token_table(self) -> nn.Parameter | None:
        try:
            embedding = self._encoder.model.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            return None
        table = getattr(embedding, "weight", None)
        return table if isinstance(table, nn.Parameter) and isinstance(embedding, nn.Embedding) else None

    @torch.no_grad()
    def _exact_window(self, table: nn.Parameter, trial: Tensor) -> EmbeddingWindow | None:
        """Try a window on the token table.

        None for a model that reads it in some other way, and so trains all of it.
        """
        window = EmbeddingWindow(self._encoder, table)
        expected = self._states(trial)
        window.open([*trial[0].tolist(), self.pad_id])
        try:
            exact = all(weight is not table for weight in self._encoder.parameters())
            return window if exact and same(self._states(trial), expected) else None
        except (IndexError, RuntimeError):
            return None
        finally:
            window.close()


def is_causal(outputs: Callable[[Tensor], Tensor], ids: Tensor) -> bool:
    """Does a change to the end of a sentence leave its start alone, as in a decoder?"""
    middle = ids.shape[1] // 2
    moved = outputs(torch.cat([ids[:, :middle], ids[:, : ids.shape[1] - middle]], dim=1)) - outputs(ids)
    return bool(moved[:, :middle].norm() <= _CAUSAL_LEAK * moved[:, middle:].norm())


def _weights_behind(output: Tensor) -> set[int]:
    """Read the ids of the weights behind an output off its autograd graph.

    A backward pass would double a large model's memory.
    """
    seen: set[Any] = set()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
