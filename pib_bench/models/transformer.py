"""The `Backbone` for Transformers text models.

There is no table of architectures. At load time, a sample sentence is run through the model to find out which
parameters it uses, whether its attention is causal, whether padding changes its outputs, and whether
sequence packing and training a subset of the embeddings leave its outputs intact. A speed-up that fails its
check stays off for that model. bfloat16 is checked only if the spec sets `may_use_float32`, and the
replacements of `fast_layers` are not checked here.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.adapters import LoraAdapters, require_peft
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec, TokenEmbeddings, Tokens, pad_batch
from pib_bench.models.checkpoint import Checkpoint, count_parameters, encoder_of, fingerprint, open_checkpoint
from pib_bench.models.encoder import EmbeddingSubset, PackingConfig, TokenEncoder, find_packing
from pib_bench.models.fast_layers import is_faster_in_bfloat16, speed_up_layers
from pib_bench.models.memory import bfloat16_copy_bytes, training_bytes
from pib_bench.models.output_checks import (
    BFLOAT16_TOLERANCE,
    RESHAPE_TOLERANCE,
    find_used_parameters,
    is_causal,
    move_and_verify,
    outputs_match,
    tensors_close,
)
from pib_bench.models.packing import MAX_PACKED_WIDTH, Layout
from pib_bench.models.tokenization import TextTokenizer
from pib_bench.results.entry import LORA_RANK, ModelInfo
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.results.protocol import ModelKind

# A device is also checked at this length, because some kernels are used only for short sequences.
_SHORT_SEQUENCE_LENGTH = 6


class TransformerBackbone:
    """A Transformers model as a `Backbone`, which documents the shared attributes.

    The model is loaded once. Every run trains that same object, and `start` restores its initial weights.

    Attributes:
        ignores_trained_head: Whether the checkpoint has a trained classification head, which is not loaded.
    """

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        # Load the model on the CPU.
        if spec.lora:
            require_peft()
        checkpoint = open_checkpoint(spec, device)
        model = checkpoint.model
        self._name = spec.name
        self._tokenizer = TextTokenizer(spec, checkpoint)
        # Reformer is recognised by name, because only a backward pass would reveal its limitation.
        if model.config.model_type == "reformer" and not spec.frozen:
            raise PibBenchError(f"{spec.name} is a Reformer, which trains only on rows of a fixed length.")
        self.ignores_trained_head = _has_classification_head(model.config) and not spec.random_init
        self._encoder = TokenEncoder(encoder_of(model), self._tokenizer.find_segment_separator()).eval()
        copy_bytes = bfloat16_copy_bytes(spec, device)
        self.training_bytes = training_bytes(*count_parameters(self._encoder), spec.lora, copy_bytes)
        self.device = device

        # Read the vocabulary.
        embeddings = self._embedding_matrix()
        self._embedding_count = 0 if embeddings is None else len(embeddings)
        self.unknown_id: int | None = checkpoint.tokenizer.unk_token_id
        self.pad_id = int(checkpoint.tokenizer.pad_token_id or 0)
        if 0 < self._embedding_count <= self.pad_id:
            # A pad token is often added without an embedding. Any id will do, since the mask hides it.
            self.pad_id = 0

        # Learn how the model behaves, from the sample sentence.
        self._sample_ids = torch.tensor(self.tokenize([SAMPLE_TEXT]))
        sample_states = self._encode_sample_with_graph()
        self.width = sample_states.shape[-1]
        used_parameters = find_used_parameters(self._encoder, sample_states)
        self._require_loaded_from_checkpoint(used_parameters, checkpoint)
        if not spec.random_init:
            self._require_context(sample_states)
        self.pads_safely = self._ignores_padding(sample_states)
        kind = self._find_kind(model)
        self.info = ModelInfo(
            name=spec.name,
            revision=checkpoint.revision,
            weights_hash=fingerprint(checkpoint, self._encoder, used_parameters, SAMPLE_TEXT),
            parameters=sum(parameter.numel() for parameter in used_parameters.values()),
            architecture=model.config.model_type,
            kind=kind,
            random_init=spec.random_init,
            lora_rank=LORA_RANK if spec.lora else None,
            precision=spec.precision,
        )

        # Prepare it for training.
        self._adapters = None
        if spec.lora:
            with torch.random.fork_rng(devices=[]):
                self._adapters = LoraAdapters(spec.name, self._encoder.model, used_parameters.values())
        packing = self._find_widest_packing(causal=kind == "decoder")
        self._encoder.packing = packing
        self.max_packed_length = packing.width if packing else 0
        self._embedding_subset = None
        if embeddings is not None and not spec.lora:
            self._embedding_subset = self._try_embedding_subset(embeddings)

        # The checks above ran on the CPU, since an index out of range breaks CUDA for the whole process.
        self._move_to_device()
        self._initial_values = self._copy_initial_values(spec, embeddings)
        # This comes last, since the checks above have tolerances that bfloat16 cannot meet.
        self._set_precision(spec)
        self._encoder.is_validated = True

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the token ids of each text, or raise an error if the model has no embedding for one."""
        rows = self._tokenizer(texts)
        if self._embedding_count:
            largest_id = max(max(row, default=0) for row in rows)
            if largest_id >= self._embedding_count:
                raise PibBenchError(
                    f"The tokenizer of {self._name} gives the id {largest_id}, "
                    f"but it has {self._embedding_count} embeddings."
                )
        return rows

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Count the texts that `tokenize` would truncate, or refuse as too long."""
        return self._tokenizer.count_too_long(texts)

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        """Return the preprocessing settings that a cache key must include for results on these texts."""
        settings = self._tokenizer.cache_key_settings(texts)
        if self._encoder.omits_token_types and any(PAIR_SEPARATOR in text for text in texts):
            settings.append("pairs without token types")
        return settings

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        """Restore the initial weights, and return the encoder for a run that uses only these token ids.

        LoRA adapters are initialised anew, from PyTorch's global generator.
        """
        self._encoder.zero_grad()
        with torch.no_grad():
            if self._encoder.training:
                # RWKV rescales its weights in the first forward pass after its mode changes. The initial
                # values are from evaluation mode, so that rescaling must happen before they are restored.
                self._encoder.eval()
                if self._embedding_subset:
                    self._embedding_subset.close()
                self._encode(self._sample_ids)
            for tensor, initial_value in self._initial_values:
                tensor.copy_(initial_value)
        if self._adapters:
            self._adapters.reset()
        if self._embedding_subset:
            self._embedding_subset.open([*vocabulary, self.pad_id])
        return self._encoder

    def device_tensors(self) -> list[Tensor]:
        """Drop the last run's gradients, and return the parameters, the buffers and their initial values."""
        self._encoder.zero_grad()
        if self._embedding_subset:
            self._embedding_subset.close()
        initial_values = [initial_value for _, initial_value in self._initial_values]
        return [*self._encoder.parameters(), *self._encoder.buffers(), *initial_values]

    def token_embeddings(self, encoder: nn.Module) -> TokenEmbeddings:
        """Return the input embeddings of the current run, with the token id of each row."""
        matrix = self._embedding_matrix()
        if self._embedding_subset:
            return TokenEmbeddings(matrix, self._embedding_subset.ids)
        return TokenEmbeddings(matrix, range(0 if matrix is None else len(matrix)))

    def _encode(self, ids: Tensor) -> Tensor:
        """Return the last hidden states of a batch that has no padding."""
        states: Tensor = self._encoder(ids, torch.ones_like(ids))
        return states

    def _embedding_matrix(self) -> nn.Parameter | None:
        """Return the weight of the input embeddings, or None if they are not a plain `nn.Embedding`."""
        try:
            embedding = self._encoder.model.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            return None
        weight = getattr(embedding, "weight", None)
        if isinstance(embedding, nn.Embedding) and isinstance(weight, nn.Parameter):
            return weight
        return None

    def _encode_sample_with_graph(self) -> Tensor:
        """Return the sample sentence's hidden states with their autograd graph, and check their shape."""
        try:
            with torch.enable_grad():
                states = self._encode(self._sample_ids)
        except Exception as error:  # A model that needs other inputs than text may raise anything.
            raise PibBenchError(f"{self._name} cannot encode text alone: {summarize_error(error)}") from error
        if states.dim() != 3 or states.shape[:2] != self._sample_ids.shape:
            raise PibBenchError(f"{self._name} does not give one state for each token.")
        return states

    def _require_loaded_from_checkpoint(
        self, parameters: dict[str, nn.Parameter], checkpoint: Checkpoint
    ) -> None:
        """Raise an error if the checkpoint lacks any of these parameters, which would stay random."""
        parameter_ids = set(map(id, parameters.values()))
        missing_names = sorted(
            name
            for name, parameter in checkpoint.model.named_parameters()
            if name in checkpoint.missing_weights and id(parameter) in parameter_ids
        )
        if missing_names:
            raise PibBenchError(
                f"The checkpoint of {self._name} lacks {len(missing_names)} weights, "
                f"such as {missing_names[0]}, which would be left random."
            )

    @torch.no_grad()
    def _require_context(self, sample_states: Tensor) -> None:
        """Raise an error if a token's hidden state ignores earlier tokens, as in MRA without its kernel."""
        ids = self._sample_ids
        middle = ids.shape[1] // 2
        changed_ids = torch.cat([ids.flip(1)[:, :middle], ids[:, middle:]], dim=1)
        if torch.equal(changed_ids, ids):
            return
        if torch.equal(self._encode(changed_ids)[:, middle:], sample_states[:, middle:]):
            raise PibBenchError(
                f"{self._name} reads each token without its context, so it cannot learn syntax."
            )

    @torch.no_grad()
    def _ignores_padding(self, sample_states: Tensor) -> bool:
        """Return whether appending masked pad tokens or words leaves the sample's states unchanged."""
        ids = self._sample_ids
        length = ids.shape[1]
        padding = 5
        mask = nn.functional.pad(torch.ones_like(ids), (0, padding))
        with_pad_tokens = nn.functional.pad(ids, (0, padding), value=self.pad_id)
        with_words = torch.cat([ids, ids.repeat(1, padding)[:, -padding:]], dim=1)
        padded_states = self._encoder(with_pad_tokens, mask)[:, :length]
        other_padded_states = self._encoder(with_words, mask)[:, :length]
        ignores_pad_id = tensors_close(padded_states, other_padded_states)
        return ignores_pad_id and tensors_close(padded_states, sample_states, RESHAPE_TOLERANCE)

    @torch.no_grad()
    def _find_kind(self, model: Any) -> ModelKind:
        """Return whether the checkpoint's model is an encoder, a decoder or an encoder-decoder."""
        causal = is_causal(self._encode, self._sample_ids)
        if self._encoder.model is not model:
            return "encoder-decoder"
        return "decoder" if causal else "encoder"

    def _find_widest_packing(self, causal: bool) -> PackingConfig | None:
        """Return the settings for sequence packing at full or half width, or None if both change outputs."""
        sample = self._sample_ids[0].tolist()
        # The narrower rows fit within a sliding attention window such as ModernBERT's.
        for max_width in (MAX_PACKED_WIDTH, MAX_PACKED_WIDTH // 2):
            width = min(max_width, self._tokenizer.max_tokens)
            packing = find_packing(self._encoder, sample, width, causal, self.pad_id)
            if packing:
                return packing
        return None

    @torch.no_grad()
    def _try_embedding_subset(self, embeddings: nn.Parameter) -> EmbeddingSubset | None:
        """Return a helper that trains only the embedding rows in use, if that leaves the outputs unchanged.

        Returns None for a model that also uses its embedding matrix in some other way. Such a model trains
        the whole matrix.
        """
        subset = EmbeddingSubset(self._encoder, embeddings)
        expected = self._encode(self._sample_ids)
        subset.open([*self._sample_ids[0].tolist(), self.pad_id])
        try:
            if any(parameter is embeddings for parameter in self._encoder.parameters()):
                return None
            return subset if tensors_close(self._encode(self._sample_ids), expected) else None
        except (IndexError, RuntimeError):
            return None
        finally:
            subset.close()

    def _move_to_device(self) -> None:
        """Move the encoder from the CPU to its device, and raise an error if that changes its outputs."""

        def move() -> None:
            self._encoder.to(self.device)
            self._encoder.device = self.device

        move_and_verify(self._name, self.device, move, self._encode_in_every_way)

    def _encode_in_every_way(self) -> list[Tensor]:
        """Encode a long and a short sentence in each way that training will: alone, padded and packed.

        A device may choose another attention kernel for each kind of mask.
        """
        encoder = self._encoder
        short_ids = self._sample_ids[:, -_SHORT_SEQUENCE_LENGTH:]
        states = [self._encode(self._sample_ids), self._encode(short_ids)]
        sample, short_sample = self._sample_ids[0].tolist(), short_ids[0].tolist()
        ids, mask = pad_batch([sample, short_sample], self.pad_id)
        batches = []
        if self.pads_safely:
            batches.append(encoder.forward_padded(ids, mask))
        if encoder.packing:
            one_row = Layout(1, len(sample) + len(short_sample), [0, len(sample)])
            batches.append(encoder.forward_packed(ids, mask, one_row, encoder.packing))
        for batch in batches:
            states += [batch[0], batch[1, : len(short_sample)]]
        return states

    def _copy_initial_values(self, spec: ModelSpec, embeddings: Tensor | None) -> list[tuple[Tensor, Tensor]]:
        """Pair each tensor that a run can change with a copy of it, from which `start` restores it.

        LoRA adapters are left out, since `start` reinitialises them.
        """
        tensors = list(self._encoder.buffers())
        if not (spec.lora or spec.frozen):
            tensors = [*self._encoder.parameters(), *tensors]
        if self._embedding_subset:
            # A run trains a copy of some rows, so the full matrix never changes.
            tensors = [tensor for tensor in tensors if tensor is not embeddings]
        return [(tensor, tensor.detach().clone()) for tensor in tensors]

    def _set_precision(self, spec: ModelSpec) -> None:
        """Apply the spec's precision, or float32 if the spec allows that and bfloat16 is unsuitable."""
        precision = spec.precision
        if precision == "bfloat16" and spec.may_use_float32 and not self._suits_bfloat16():
            precision = "float32"
        speed_up_layers(self._encoder, precision, self.device)
        self._encoder.mixed_precision = precision == "bfloat16"
        self.info = self.info.model_copy(update={"precision": precision})

    @torch.no_grad()
    def _suits_bfloat16(self) -> bool:
        """Return whether bfloat16 should be faster here, and gives hidden states close to float32's.

        This may leave mixed precision on, so the caller must set it afterwards.
        """
        if not is_faster_in_bfloat16(self._encoder, self.device):
            return False
        sample = self._sample_ids[0].tolist()
        ids, mask = pad_batch([sample, sample[:-2]], self.pad_id)
        float32_states = self._encoder(ids, mask)[0]
        self._encoder.mixed_precision = True
        try:
            return outputs_match([self._encoder(ids, mask)[0]], [float32_states], BFLOAT16_TOLERANCE)
        except (RuntimeError, TypeError, ValueError):
            return False


def _has_classification_head(config: Any) -> bool:
    """Return whether a checkpoint was saved as a sequence classifier with at least two labels."""
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    return is_classifier and bool(config.num_labels > 1)
