"""Wrap a Transformers model as an encoder, which maps a padded batch to a hidden state for each token.

Two speed-ups of training live here too: sequence packing, and training only the embeddings that are in use.
"""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.backbone import Tokens, pad_batch, to_device
from pib_bench.models.bfloat16 import bfloat16_autocast, has_native_bfloat16
from pib_bench.models.devices import forward_kernels
from pib_bench.models.memory import is_out_of_memory
from pib_bench.models.output_checks import RESHAPE_TOLERANCE, tensors_close
from pib_bench.models.packing import (
    Layout,
    PackedAttention,
    PackedBatch,
    block_diagonal_mask,
    cheapest_layout,
)


class PackingConfig(NamedTuple):
    """The settings under which a model can encode several sentences that are concatenated in one row.

    Attributes:
        width: The most tokens in a row.
        causal: Whether the attention mask must also hide later tokens.
        first_position: The position id of each sentence's first token.
        pad_id: The token id that fills the rest of a row.
    """

    width: int
    causal: bool
    first_position: int
    pad_id: int


class TokenEncoder(nn.Module):
    """Runs a Transformers model on a padded batch, and returns its last hidden states in float32.

    Args:
        model: A Transformers model without a head. For an encoder-decoder, pass its encoder.
        segment_separator: The token id after which the second text of a pair begins, from which the token
            type ids are derived. With None, the model gets no token type ids.

    Attributes:
        device: The device that the inputs are sent to. Whoever moves the model must update it.
        mixed_precision: Whether `forward` runs under bfloat16 autocast.
        packing: How to pack a batch's sentences into fewer rows, or None to run padded batches as they are.
        is_validated: Whether the checks at load time are over. From then on, `forward` reports the model's
            `RuntimeError` or `ValueError` as a `PibBenchError`, unless memory ran out.
        omits_token_types: Whether the model could use token type ids to tell a pair's texts apart, but is
            given none.
    """

    def __init__(self, model: Any, segment_separator: int | None) -> None:
        super().__init__()
        self.model = model
        self.device = torch.device("cpu")
        self.mixed_precision = False
        self.packing: PackingConfig | None = None
        self.is_validated = False

        arguments = inspect.signature(model.forward).parameters
        self._forward_options = {"use_cache": False} if "use_cache" in arguments else {}
        self._takes_position_ids = "position_ids" in arguments
        has_token_types = "token_type_ids" in arguments and getattr(model.config, "type_vocab_size", 0) > 1
        self._segment_separator = segment_separator if has_token_types else None
        self.omits_token_types = has_token_types and segment_separator is None

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the last hidden states of a right-padded batch, in the shape (batch, length, hidden size).

        `ids` and `mask` must be on the CPU, so that reading the sentence lengths never waits for a GPU.
        """
        if self.packing and len(ids) > 1 and ids.shape[1] <= self.packing.width:
            layout = cheapest_layout(mask.sum(dim=1).tolist(), self.packing.width)
            return self.forward_packed(ids, mask, layout, self.packing)
        return self.forward_padded(ids, mask)

    def forward_padded(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Run the model on a padded batch as it is, without packing."""
        return self._run_model(input_ids=ids, attention_mask=mask, **self._token_type_inputs(ids))

    def forward_packed(self, ids: Tensor, mask: Tensor, layout: Layout, packing: PackingConfig) -> Tensor:
        """Pack a padded batch into a layout, run the model, and return the states in the padded shape."""
        batch = PackedBatch(mask, layout)
        inputs = {name: batch.pack(values) for name, values in self._token_type_inputs(ids).items()}
        if self._takes_position_ids:
            positions = torch.arange(ids.shape[1]).expand_as(ids)
            inputs["position_ids"] = batch.pack(positions) + packing.first_position
        dtype = torch.bfloat16 if self.mixed_precision else torch.float32
        packed_mask = block_diagonal_mask(to_device(batch.sentence_ids, self.device), packing.causal, dtype)
        packed_ids = batch.pack(ids, packing.pad_id)

        in_cpu_bfloat16 = self.mixed_precision and self.device.type == "cpu"
        with PackedAttention() if in_cpu_bfloat16 and has_native_bfloat16(self.device) else nullcontext():
            states = self._run_model(input_ids=packed_ids, attention_mask=packed_mask, **inputs)
        # This lookup gathers each token's state from its packed position.
        return nn.functional.embedding(to_device(batch.packed_indices, self.device), states.flatten(0, 1))

    def layers(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        """Return the hidden states after the embeddings and after each layer, without packing or autocast."""
        inputs = {"input_ids": ids, "attention_mask": mask, **self._token_type_inputs(ids)}
        inputs = {name: to_device(tensor, self.device) for name, tensor in inputs.items()}
        with forward_kernels(self.device):
            output = self.model(**inputs, **self._forward_options, output_hidden_states=True)
        return list(output.hidden_states or ())

    def _token_type_inputs(self, ids: Tensor) -> dict[str, Tensor]:
        if self._segment_separator is None:
            return {}
        return {"token_type_ids": make_token_type_ids(ids, self._segment_separator)}

    def _run_model(self, **inputs: Tensor) -> Tensor:
        inputs = {name: to_device(tensor, self.device) for name, tensor in inputs.items()}
        precision = bfloat16_autocast(self.device) if self.mixed_precision else nullcontext()
        with precision, forward_kernels(self.device):
            try:
                states: Tensor = self.model(**inputs, **self._forward_options)[0]
            except (RuntimeError, ValueError) as error:
                if not self.is_validated or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
                    raise
                # Some models fail only at some lengths, as Funnel does on very short sequences.
                length = inputs["input_ids"].shape[1]
                mode = " with dropout" if self.training else ""
                raise PibBenchError(
                    f"{type(self.model).__name__} cannot read rows of {length} tokens{mode}: "
                    f"{summarize_error(error)}"
                ) from error
        return states.float()


def make_token_type_ids(ids: Tensor, separator: int) -> Tensor:
    """Return BERT-style token type ids: 0 up to and including a row's first separator, and 1 after it."""
    is_separator = (ids == separator).long()
    return (is_separator.cumsum(dim=1) - is_separator).clamp_max(1)


@torch.no_grad()
def find_packing(
    encoder: TokenEncoder, sample: Tokens, width: int, causal: bool, pad_id: int
) -> PackingConfig | None:
    """Test whether packing several sentences into one row leaves their hidden states unchanged.

    Args:
        encoder: The encoder to test, with packing still off.
        sample: The token ids of a sentence, from which the test sentences are made.
        width: The length of a packed row, in tokens.
        causal: Whether the model attends only to earlier tokens.
        pad_id: The token id to pad with.

    Returns:
        The settings that passed the test, or None if the model cannot be packed at this width.
    """
    # The first row holds one sentence of full width, which reveals sliding-window attention. The second
    # holds many equal sentences, which reveal an expert's limited capacity in a mixture of experts. The
    # third holds the sample after a neighbour of three tokens, which must not influence the sample.
    long_sentence = (sample * width)[:width]
    short_sentences = [sample[:2]] * (width // 2)
    sentences = [long_sentence, *short_sentences, sample[:3], sample]
    with_other_neighbour = [long_sentence, *short_sentences, sample[-3:], sample]
    short_starts = [width + 2 * index for index in range(len(short_sentences))]
    layout = Layout(3, width, [0, *short_starts, 2 * width, 2 * width + 3])
    try:
        # The long sentence, the last short one and the sample, each encoded alone.
        unpacked = {index: encoder(*pad_batch([sentences[index]], pad_id))[0] for index in (0, -3, -1)}
        # RoBERTa and related models count positions from the pad id plus one.
        for first_position in (0, pad_id + 1):
            packing = PackingConfig(width, causal, first_position, pad_id)
            states = encoder.forward_packed(*pad_batch(sentences, pad_id), layout, packing)
            other_states = encoder.forward_packed(*pad_batch(with_other_neighbour, pad_id), layout, packing)
            matches_unpacked = all(
                tensors_close(states[index, : len(expected)], expected, RESHAPE_TOLERANCE)
                for index, expected in unpacked.items()
            )
            ignores_neighbour = tensors_close(states[-1, : len(sample)], other_states[-1, : len(sample)])
            if matches_unpacked and ignores_neighbour:
                return packing
    except Exception:  # A model that does not accept such a mask may raise anything.
        return None
    return None


class EmbeddingSubset:
    """Temporarily replaces an encoder's token embeddings with only the rows that a run's texts use.

    The optimiser then has far fewer parameters to update. The result is exact, because AdamW without weight
    decay never changes a row that gets no gradient. The model still takes the original token ids, which a
    forward hook maps to rows of the subset.

    Args:
        encoder: The model to change.
        table: The model's full embedding matrix. Training the subset does not change it.

    Attributes:
        ids: The token id of each row of the subset.
    """

    def __init__(self, encoder: nn.Module, table: nn.Parameter) -> None:
        self._table = table
        # Each module that uses the matrix, with its padding index. T5 and BART have several such modules.
        self._embeddings = [
            (module, module.padding_idx)
            for module in encoder.modules()
            if isinstance(module, nn.Embedding) and module.weight is table
        ]
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self.ids: list[int] = []

    def open(self, vocabulary: Sequence[int]) -> None:
        """Swap in a fresh copy of the rows for these token ids, and of the padding row."""
        self.close()
        padding_ids = [padding_id for _, padding_id in self._embeddings if padding_id is not None]
        ids = sorted({*vocabulary, *padding_ids})
        self.ids = ids
        subset = nn.Parameter(self._table.detach()[ids])
        # Any other id maps to an index past the last row, and so raises an error.
        row_of_id = torch.full((len(self._table),), len(ids), device=subset.device)
        row_of_id[ids] = torch.arange(len(ids), device=subset.device)

        def map_ids_to_rows(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return (row_of_id[args[0]], *args[1:])

        for module, padding_id in self._embeddings:
            module.weight = subset
            module.padding_idx = None if padding_id is None else ids.index(padding_id)
            self._hooks.append(module.register_forward_pre_hook(map_ids_to_rows))

    def close(self) -> None:
        """Put the full embedding matrix back. Updates to the subset are not copied into it."""
        while self._hooks:
            self._hooks.pop().remove()
        for module, padding_id in self._embeddings:
            module.weight = self._table
            module.padding_idx = padding_id
