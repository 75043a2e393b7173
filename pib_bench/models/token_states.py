"""A Transformers model as a function from a padded batch to a state for each token."""

import inspect
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.backbone import Tokens, padded, send
from pib_bench.models.bfloat16 import has_fast_products, in_bfloat16
from pib_bench.models.kernels import without_cudnn_attention
from pib_bench.models.memory import is_out_of_memory
from pib_bench.models.packed_attention import PackedAttention
from pib_bench.models.packing import Layout, Packed, cheapest_layout, separating_mask
from pib_bench.models.tokenizing import segments

# Another shape alone rounds differently, and some models amplify that.
ROUNDING = 1e-3


class Packing(NamedTuple):
    """What a model needs in order to read several sentences in a row of up to `width` tokens."""

    width: int
    causal: bool
    first_position: int
    pad_id: int


class TokenStates(nn.Module):
    def __init__(self, model: Any, segment_break: int | None) -> None:
        super().__init__()
        self.model = model
        self.device = torch.device("cpu")
        self.mixed_precision = self.passed_trials = False
        self.packing: Packing | None = None
        accepted = inspect.signature(model.forward).parameters
        self._options = {"use_cache": False} if "use_cache" in accepted else {}
        self._takes_positions = "position_ids" in accepted
        two_types = "token_type_ids" in accepted and getattr(model.config, "type_vocab_size", 0) > 1
        self._segment_break = segment_break if two_types else None
        # The model could tell a pair's texts apart by their type, but its tokenizer gives none.
        self.omits_types = two_types and segment_break is None

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return a state for each token.

        The inputs are on the CPU, so reading the lengths never waits for a GPU.
        """
        if self.packing and len(ids) > 1 and ids.shape[1] <= self.packing.width:
            layout = cheapest_layout(mask.sum(dim=1).tolist(), self.packing.width)
            return self.packed_states(ids, mask, layout, self.packing)
        return self._states(input_ids=ids, attention_mask=mask, **self._token_types(ids))

    def packed_states(self, ids: Tensor, mask: Tensor, layout: Layout, packing: Packing) -> Tensor:
        packed = Packed(mask, layout)
        dtype = torch.bfloat16 if self.mixed_precision else torch.float32
        inputs = {name: packed.spread(values) for name, values in self._token_types(ids).items()}
        if self._takes_positions:
            inputs["position_ids"] = (
                packed.spread(torch.arange(ids.shape[1]).expand_as(ids)) + packing.first_position
            )
        separation = separating_mask(send(packed.owners, self.device), packing.causal, dtype)
        is_native = self.mixed_precision and self.device.type == "cpu" and has_fast_products(self.device)
        with PackedAttention() if is_native else nullcontext():
            states = self._states(
                input_ids=packed.spread(ids, packing.pad_id), attention_mask=separation, **inputs
            )
        return nn.functional.embedding(send(packed.slots, self.device), states.flatten(0, 1))

    def layers(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        """Return the states after the embeddings, and after each layer."""
        inputs = {"input_ids": ids, "attention_mask": mask, **self._token_types(ids)}
        inputs = {name: send(tensor, self.device) for name, tensor in inputs.items()}
        with without_cudnn_attention(self.device):
            return list(self.model(**inputs, **self._options, output_hidden_states=True).hidden_states or ())

    def _token_types(self, ids: Tensor) -> dict[str, Tensor]:
        return {} if self._segment_break is None else {"token_type_ids": segments(ids, self._segment_break)}

    def _states(self, **inputs: Tensor) -> Tensor:
        inputs = {name: send(tensor, self.device) for name, tensor in inputs.items()}
        precision = in_bfloat16(self.device) if self.mixed_precision else nullcontext()
        with precision, without_cudnn_attention(self.device):
            try:
                states: Tensor = self.model(**inputs, **self._options)[0]
            except (RuntimeError, ValueError) as error:
                if not self.passed_trials or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
                    raise
                # As Funnel does on the shortest rows.
                raise PibBenchError(
                    f"{type(self.model).__name__} cannot read rows of {inputs['input_ids'].shape[1]} tokens"
                    f"{' with dropout' * self.training}: {summarize_error(error)}"
                ) from error
        return states.float()


@torch.no_grad()
def find_packing(
    encoder: TokenStates, sample: Tokens, width: int, causal: bool, pad_id: int
) -> Packing | None:
    """Find the packing under which sentences get the states that they get alone, if there is one."""

    def trial_rows(neighbour: Tokens) -> list[Tokens]:
        # A sentence of full width shows a sliding window, and many equal ones an expert's capacity.
        return [(sample * width)[:width], *[sample[:2]] * (width // 2), neighbour, sample]

    rows = trial_rows(sample[:3])
    starts = [0, *range(width, width + width // 2 * 2, 2), 2 * width, 2 * width + 3]
    layout = Layout(3, width, starts)
    try:
        alone = {row: encoder(*padded([rows[row]], pad_id))[0] for row in (0, -3, -1)}
        # RoBERTa and its kin count positions from just past the pad id.
        for packing in (Packing(width, causal, first, pad_id) for first in (0, pad_id + 1)):
            states, beside_another = (
                encoder.packed_states(*padded(batch, pad_id), layout, packing)
                for batch in (rows, trial_rows(sample[-3:]))
            )
            as_alone = all(same(states[row, : len(own)], own, ROUNDING) for row, own in alone.items())
            if as_alone and same(states[-1, : len(sample)], beside_another[-1, : len(sample)]):
                return packing
    except Exception:  # Whatever the model's own code raises at such a mask.
        return None
    return None


def same(left: Tensor, right: Tensor, tolerance: float = 1e-5) -> bool:
    return bool((left - right).abs().max() <= tolerance * right.abs().max())
