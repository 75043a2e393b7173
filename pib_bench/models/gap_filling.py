"""Score the fillers of a gap in a text, under a model's own language-model head."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import shared_start
from pib_bench.models.kernels import without_cudnn_attention
from pib_bench.models.language_model import PASS_TOKENS, SENTINEL, LanguageModel

_CLOSING_SENTINEL = "<extra_id_1>"
_SCORINGS = {
    "causal": "the whole sentence's log-probability",
    "masked": "a mask for each of the filler's tokens, filled in from left to right",
    "span": "the log-probability of writing the filler into the gap",
    "denoising": "the log-probability of writing the whole sentence, given the one with a gap",
}


class Filled(NamedTuple):
    """How a model takes to one filler.

    Attributes:
        tokens: The filler's ids, as the whole sentence is tokenized.
        logprob: Its score, in nats.
        ranks: Each token's rank in the whole vocabulary, given those before it. A tie counts against it.
        first_choice: The token that the model would begin the gap with.
    """

    tokens: tuple[int, ...]
    logprob: float
    ranks: list[int]
    first_choice: str


class _Pass(NamedTuple):
    ids: tuple[int, ...]
    decoder_ids: tuple[int, ...] = ()


class _Read(NamedTuple):
    """One token to score, at a place in the output of a pass."""

    of: _Pass
    place: int
    token: int
    in_filler: bool = True


class GapFiller(LanguageModel):
    """A language model that also fills gaps. It takes BART and its kin, which cannot score sentences."""

    @property
    def gap_scoring(self) -> str:
        return _SCORINGS[self._kind]

    def require_sentence_scores(self) -> None:
        if self._kind == "denoising":
            raise PibBenchError(f"{self._spec.name} cannot score sentences: it has no {SENTINEL} token.")

    def can_write(self, filled: Filled) -> bool:
        """Is the filler made of tokens that the model knows?"""
        unknown = self._tokenizer.unk_token_id
        return bool(filled.tokens) and unknown not in filled.tokens

    @torch.no_grad()
    def fill(self, before: str, after: str, fillers: Sequence[str]) -> list[Filled]:
        """Score each filler between two texts. Fillers share a pass where the model's input is the same."""
        plans = [self._plan(before, filler, after) for filler in fillers]
        wanted: dict[_Pass, set[_Read]] = defaultdict(set)
        for plan in plans:
            for read in plan:
                wanted[read.of].add(read)
        found: dict[_Read, tuple[float, int, int]] = {}
        for one, logits in self._run(list(wanted)):
            for read in wanted[one]:
                scores = logits[read.place].float().log_softmax(dim=0)
                if scores.isnan().any():
                    raise PibBenchError(f"{self._spec.name} gives scores that are not finite.")
                score = scores[read.token]
                # Only a filler's tokens are ranked, which takes as long as scoring them.
                rank, top = (int((scores >= score).sum()), int(scores.argmax())) if read.in_filler else (0, 0)
                found[read] = float(score), rank, top
        return [
            Filled(
                tokens=tuple(read.token for read in own),
                logprob=sum(found[read][0] for read in plan),
                ranks=[found[read][1] for read in own],
                first_choice=self._tokenizer.decode([found[read][2] for read in own[:1]]).strip(),
            )
            for plan in plans
            for own in [[read for read in plan if read.in_filler]]
        ]

    def _plan(self, before: str, filler: str, after: str) -> list[_Read]:
        ids, places = self.encode(before + filler + after)
        gap = self._gap(ids, places, before, filler)
        if self._kind == "causal":
            whole = _Pass(tuple(ids))
            return [_Read(whole, place - 1, ids[place], place in gap) for place in places]
        if self._kind == "masked":
            masked = ((*ids[:n], *[self._marker] * (gap.stop - n), *ids[gap.stop :]) for n in gap)
            return [_Read(_Pass(row), place, ids[place]) for row, place in zip(masked, gap, strict=True)]
        gapped = (*ids[: gap.start], self._marker, *ids[gap.stop :])
        if self._kind == "span":
            # The closing sentinel is scored too, or the beginning of an answer would always beat the whole.
            closing = self._tokenizer.convert_tokens_to_ids(_CLOSING_SENTINEL)
            written, first, gap = (
                [self._marker, *ids[gap.start : gap.stop], closing],
                1,
                range(1, len(gap) + 1),
            )
        else:
            written, first = ids, places[0]
        whole = _Pass(gapped, self._decoder_input(written))
        return [_Read(whole, place, written[place], place in gap) for place in range(first, len(written))]

    def _gap(self, ids: list[int], places: list[int], before: str, filler: str) -> range:
        """Find the filler's tokens. One that it shares with the text beside it counts as its own."""
        own = ids[places[0] : places[-1] + 1]
        opening, filled = (
            self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
            for text in (before.rstrip(), before + filler)
        )
        start, stop = shared_start(own, opening), shared_start(own, filled)
        stop = min(len(own), stop + (stop < len(filled)))
        return range(places[0] + start, places[0] + stop)

    def _decoder_input(self, written: list[int]) -> tuple[int, ...]:
        # mBART starts from the last token, which names the language.
        if shift := getattr(self._model, "prepare_decoder_input_ids_from_labels", None):
            return tuple(shift(labels=torch.tensor([written]))[0].tolist())
        return (self._model.config.decoder_start_token_id, *written[:-1])

    def _run(self, passes: Sequence[_Pass]) -> Iterator[tuple[_Pass, Tensor]]:
        """Yield each pass's logits. Only equal lengths share a batch, since not every model pads safely."""
        by_shape = defaultdict(list)
        for one in passes:
            by_shape[len(one.ids), len(one.decoder_ids)].append(one)
        for shape, alike in by_shape.items():
            step = max(1, PASS_TOKENS // max(shape))
            for batch in (alike[start : start + step] for start in range(0, len(alike), step)):
                ids = torch.tensor([one.ids for one in batch], device=self._device)
                inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
                if shape[1]:
                    inputs["decoder_input_ids"] = ids.new_tensor([one.decoder_ids for one in batch])
                with without_cudnn_attention(self._device):
                    logits = self._model(**inputs).logits.cpu()
                yield from zip(batch, logits, strict=True)

    def _find_marker(self) -> int:
        vocabulary, mask = self._tokenizer.get_vocab(), self._tokenizer.mask_token_id
        if self._kind != "span" or {SENTINEL, _CLOSING_SENTINEL} <= vocabulary.keys():
            return super()._find_marker()
        if mask is None:
            raise PibBenchError(
                f"{self._spec.name} cannot fill a gap: it has neither a mask token nor T5's sentinels."
            )
        self._kind = "denoising"
        return int(mask)
