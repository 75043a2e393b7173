"""Score text with a checkpoint's own language-model head, without any training.

`LanguageModel` scores whole sentences. `GapFiller` also scores *fillers*, which are the candidate words for
a gap in a sentence, as in a cloze test. How they score depends on the model's pretraining objective:

- `causal`: predict the next token, as GPT-2 does.
- `masked`: predict masked tokens, as BERT does.
- `span`: generate the span that a sentinel token replaces, as T5 does.
- `denoising`: regenerate the whole sentence from a masked one, as BART does. This only fills gaps.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
import transformers
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec, common_prefix_length
from pib_bench.models.checkpoint import open_checkpoint
from pib_bench.models.devices import forward_kernels
from pib_bench.models.output_checks import is_causal
from pib_bench.models.tokenization import TextTokenizer
from pib_bench.results.entry import LSTM_NAME

_Objective = Literal["causal", "masked", "span", "denoising"]

_LM_CLASS_NAME = re.compile(r"(LMHeadModel|ForCausalLM|ForMaskedLM|ForPreTraining|ForConditionalGeneration)$")
# T5 reads the first sentinel in place of a span, and generates that span between the two.
_SENTINEL = "<extra_id_0>"
_CLOSING_SENTINEL = "<extra_id_1>"
# This bounds memory, since each token of a batch has a logit for every token of the vocabulary.
_TOKENS_PER_BATCH = 1024
_GAP_SCORING_DESCRIPTIONS = {
    "causal": "the whole sentence's log-probability",
    "masked": "a mask for each of the filler's tokens, filled in from left to right",
    "span": "the log-probability of writing the filler into the gap",
    "denoising": "the log-probability of writing the whole sentence, given the one with a gap",
}


class LanguageModel:
    """A pretrained model with its language-model head, which scores sentences.

    The score is a log-probability for a causal model, and otherwise a pseudo-log-likelihood.

    Attributes:
        revision: The Hub commit that the model came from, or None for a local model.
    """

    _objective: _Objective

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._spec = spec
        self._device = device
        if spec.name == LSTM_NAME:
            raise self._no_head_error("it is a classifier alone")
        checkpoint = open_checkpoint(spec, device, self._choose_head_class)
        if checkpoint.missing_weights:
            raise self._no_head_error(f"it lacks {min(checkpoint.missing_weights)}")
        self.revision = checkpoint.revision
        self._checkpoint = checkpoint
        self._model = checkpoint.model.to(device)
        self._tokenizer = checkpoint.tokenizer
        self._max_tokens = TextTokenizer(spec, checkpoint).max_tokens
        self._special_id = self._find_special_id()
        if self._objective == "causal" and not self._has_causal_attention():
            raise PibBenchError(
                f"{spec.name} cannot score sentences from left to right: it sees later tokens."
            )

    @property
    def scoring(self) -> str:
        """The name of the score that `logprob` returns for this model."""
        return "log-probability" if self._objective == "causal" else "pseudo-log-likelihood"

    def named_fields(self) -> dict[str, Any]:
        """Return the fields that identify this model in a result: its name, revision and `random_init`."""
        return {"model": self._spec.name, "revision": self.revision, "random_init": self._spec.random_init}

    def encode(self, text: str) -> tuple[list[int], list[int]]:
        """Tokenize a text for scoring.

        Returns:
            The token ids with special tokens, and the positions of the text's own tokens among them. The only
            special token that a causal model gets is a start token, from which it predicts the first word.
        """
        causal = self._objective == "causal"
        encoding = self._tokenizer(
            text,
            add_special_tokens=not causal,
            return_special_tokens_mask=True,
            split_special_tokens=True,
            verbose=False,
        )
        prefix = [self._special_id] if causal else []
        ids = prefix + encoding["input_ids"]
        if len(ids) > self._max_tokens:
            raise PibBenchError(
                f"{self._spec.name} reads {self._max_tokens} tokens at most, "
                f'and "{text[:40]}..." has {len(ids)}.'
            )
        positions = [
            position
            for position, is_special in enumerate(encoding["special_tokens_mask"], start=len(prefix))
            if not is_special
        ]
        if not positions:
            raise PibBenchError(f"{self._spec.name} finds no tokens in {text!r}.")
        return ids, positions

    @torch.no_grad()
    def logprob(self, text: str) -> float:
        """Return a text's log-probability in nats, or its pseudo-log-likelihood if the model is not causal.

        The pseudo-log-likelihood masks each token in turn, and sums the masked tokens' log-probabilities.
        """
        id_list, position_list = self.encode(text)
        ids = torch.tensor(id_list, device=self._device)
        positions = torch.tensor(position_list, device=self._device)
        with forward_kernels(self._device):
            if self._objective == "causal":
                logits = self._model(input_ids=ids[None]).logits
                return _sum_logprobs(logits[0, :-1], ids[1:])
            batches = positions.split(max(1, _TOKENS_PER_BATCH // len(ids)))
            return sum(_sum_logprobs(self._masked_logits(ids, batch), ids[batch]) for batch in batches)

    def _masked_logits(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Mask each position in a separate copy of a sentence, and return the masked tokens' logits."""
        masked_ids = ids.repeat(len(positions), 1)
        rows = torch.arange(len(positions), device=self._device)
        masked_ids[rows, positions] = self._special_id
        inputs = {"input_ids": masked_ids, "attention_mask": torch.ones_like(masked_ids)}
        if self._objective == "masked":
            logits: Tensor = self._model(**inputs).logits[rows, positions]
        else:
            # T5's decoder predicts the masked token right after the sentinel.
            prefix = ids.new_tensor([self._model.config.decoder_start_token_id, self._special_id])
            logits = self._model(**inputs, decoder_input_ids=prefix.expand(len(positions), -1)).logits[:, 1]
        return logits

    @torch.no_grad()
    def _has_causal_attention(self) -> bool:
        sample_ids, _ = self.encode(SAMPLE_TEXT)
        batch = torch.tensor([sample_ids], device=self._device)
        return is_causal(lambda ids: self._model(input_ids=ids).logits, batch)

    def _choose_head_class(self, config: Any) -> Any:
        """Set `_objective` from a model's configuration, and return the auto class with the matching head."""
        # A head that is tied to the embeddings would load from any checkpoint, even if it was never trained.
        saved_classes = config.architectures or []
        was_saved_with_head = any(_LM_CLASS_NAME.search(name) for name in saved_classes)
        if saved_classes and not was_saved_with_head and not self._spec.random_init:
            raise self._no_head_error(f"it was saved as {saved_classes[0]}")

        if getattr(config, "is_encoder_decoder", False):
            self._objective = "span"
            return transformers.AutoModelForSeq2SeqLM
        saved_as_causal = any(name.endswith("ForCausalLM") for name in saved_classes)
        saved_as_masked = any(name.endswith("ForMaskedLM") for name in saved_classes)
        is_decoder = saved_as_causal or getattr(config, "is_decoder", False)
        if not is_decoder and (type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or saved_as_masked):
            self._objective = "masked"
            return transformers.AutoModelForMaskedLM
        self._objective = "causal"
        return transformers.AutoModelForCausalLM

    def _find_special_id(self) -> int:
        """Return the id of the special token that scoring needs: the start token, mask or sentinel."""
        tokenizer = self._tokenizer
        if self._objective == "causal":
            token_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
            description = "start token"
        elif self._objective == "masked":
            token_id = tokenizer.mask_token_id
            description = "mask token"
        else:
            token_id = tokenizer.get_vocab().get(_SENTINEL)
            description = f"{_SENTINEL} token, by which T5 fills a gap"
        if token_id is None:
            raise PibBenchError(f"{self._spec.name} cannot score sentences: it has no {description}.")
        return int(token_id)

    def _no_head_error(self, reason: str) -> PibBenchError:
        return PibBenchError(
            f"{self._spec.name} has no language-model head to score sentences with: {reason}."
        )


def _sum_logprobs(logits: Tensor, targets: Tensor) -> float:
    """Sum the log-probabilities of the target tokens, given one row of logits for each."""
    return float(logits.log_softmax(dim=-1).gather(1, targets[:, None]).cpu().double().sum())


class FillerScore(NamedTuple):
    """How likely a language model finds one candidate for a gap in a sentence.

    Attributes:
        tokens: The candidate's token ids, as they appear when the whole sentence is tokenized.
        logprob: Its score in nats, to compare with other candidates for the same gap. It is summed over
            tokens, and for a causal or denoising model it covers the whole sentence.
        ranks: Each token's rank in the whole vocabulary, given the candidate's earlier tokens. The best rank
            is 1, and tied tokens all get the worst of their ranks.
        first_choice: The token that the model itself finds most likely at the start of the gap.
    """

    tokens: tuple[int, ...]
    logprob: float
    ranks: list[int]
    first_choice: str


class _ModelInput(NamedTuple):
    """The token ids of one sequence to run. Only an encoder-decoder has `decoder_ids`."""

    ids: tuple[int, ...]
    decoder_ids: tuple[int, ...] = ()


class _Target(NamedTuple):
    """A token whose log-probability is part of a filler's score.

    Attributes:
        model_input: The input whose logits predict the token.
        position: The position of those logits in the output.
        token: The token's id.
        in_filler: Whether the token belongs to the filler, and not to the text around it.
    """

    model_input: _ModelInput
    position: int
    token: int
    in_filler: bool = True


class _TokenScore(NamedTuple):
    """A token's log-probability. A filler's token also has its rank, and the id of the best token there."""

    logprob: float
    rank: int = 0
    top_token: int = 0


class GapFiller(LanguageModel):
    """A language model that also scores the candidates for a gap in a sentence, as in a cloze test.

    Unlike `LanguageModel`, it accepts denoising models such as BART, which cannot score whole sentences.
    """

    @property
    def gap_scoring(self) -> str:
        """A phrase that tells a reader how `fill` scores a candidate under this model."""
        return _GAP_SCORING_DESCRIPTIONS[self._objective]

    def require_sentence_scores(self) -> None:
        """Raise an error if the model can only fill gaps, so that `logprob` must not be used."""
        if self._objective == "denoising":
            raise PibBenchError(f"{self._spec.name} cannot score sentences: it has no {_SENTINEL} token.")

    def can_write(self, score: FillerScore) -> bool:
        """Return whether the model could generate a candidate: it has tokens, and none of them is unknown."""
        return bool(score.tokens) and self._tokenizer.unk_token_id not in score.tokens

    @torch.no_grad()
    def fill(self, before: str, after: str, fillers: Sequence[str]) -> list[FillerScore]:
        """Score each filler as the middle of the sentence `before + filler + after`."""
        targets_by_filler = [self._find_targets(before, filler, after) for filler in fillers]
        token_scores = self._score_targets(targets_by_filler)
        filler_scores = []
        for targets in targets_by_filler:
            filler_targets = [target for target in targets if target.in_filler]
            # This is empty if the filler has no tokens.
            first_choice = [token_scores[target].top_token for target in filler_targets[:1]]
            filler_scores.append(
                FillerScore(
                    tokens=tuple(target.token for target in filler_targets),
                    logprob=sum(token_scores[target].logprob for target in targets),
                    ranks=[token_scores[target].rank for target in filler_targets],
                    first_choice=self._tokenizer.decode(first_choice).strip(),
                )
            )
        return filler_scores

    def _find_targets(self, before: str, filler: str, after: str) -> list[_Target]:
        """Return the tokens whose log-probabilities add up to a filler's score, each with its input."""
        ids, positions = self.encode(before + filler + after)
        gap = self._find_filler_positions(ids, positions, before, filler)
        if self._objective == "causal":
            sentence = _ModelInput(tuple(ids))
            return [_Target(sentence, position - 1, ids[position], position in gap) for position in positions]

        if self._objective == "masked":
            # Each token is predicted with itself and the rest of the filler masked.
            targets = []
            for position in gap:
                masks = [self._special_id] * (gap.stop - position)
                masked = _ModelInput((*ids[:position], *masks, *ids[gap.stop :]))
                targets.append(_Target(masked, position, ids[position]))
            return targets

        encoder_ids = (*ids[: gap.start], self._special_id, *ids[gap.stop :])
        if self._objective == "span":
            # The closing sentinel is scored too. Otherwise an answer's prefix would always beat the answer.
            closing_id = self._tokenizer.convert_tokens_to_ids(_CLOSING_SENTINEL)
            labels = [self._special_id, *ids[gap.start : gap.stop], closing_id]
            first_scored = 1
            filler_positions = range(1, len(gap) + 1)
        else:
            labels = ids
            first_scored = positions[0]
            filler_positions = gap
        model_input = _ModelInput(encoder_ids, self._decoder_input_ids(labels))
        return [
            _Target(model_input, position, labels[position], position in filler_positions)
            for position in range(first_scored, len(labels))
        ]

    def _find_filler_positions(self, ids: list[int], positions: list[int], before: str, filler: str) -> range:
        """Return the positions of a filler's tokens in a sentence that `encode` has tokenized.

        A token that spans both the filler and the text beside it counts as the filler's.
        """

        def tokenize(text: str) -> list[int]:
            encoding = self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)
            return list(encoding["input_ids"])

        offset = positions[0]
        sentence_ids = ids[offset : positions[-1] + 1]
        start = common_prefix_length(sentence_ids, tokenize(before.rstrip()))
        ids_through_filler = tokenize(before + filler)
        stop = common_prefix_length(sentence_ids, ids_through_filler)
        if stop < len(ids_through_filler):
            # The end of the filler has merged with the text after it into one token.
            stop = min(len(sentence_ids), stop + 1)
        return range(offset + start, offset + stop)

    def _decoder_input_ids(self, labels: list[int]) -> tuple[int, ...]:
        """Shift the tokens that the decoder should generate to the right, for teacher forcing."""
        # A model may have its own rule: mBART starts from the last token, which names the language.
        shift_right = getattr(self._model, "prepare_decoder_input_ids_from_labels", None)
        if shift_right:
            return tuple(shift_right(labels=torch.tensor([labels]))[0].tolist())
        return (self._model.config.decoder_start_token_id, *labels[:-1])

    def _score_targets(self, targets_by_filler: Sequence[Sequence[_Target]]) -> dict[_Target, _TokenScore]:
        """Score every filler's tokens. An input that several fillers share is run only once."""
        targets_by_input: dict[_ModelInput, set[_Target]] = defaultdict(set)
        for targets in targets_by_filler:
            for target in targets:
                targets_by_input[target.model_input].add(target)

        scores = {}
        for model_input, logits in self._compute_logits(list(targets_by_input)):
            for target in targets_by_input[model_input]:
                logprobs = logits[target.position].float().log_softmax(dim=0)
                if logprobs.isnan().any():
                    raise PibBenchError(f"{self._spec.name} gives scores that are not finite.")
                logprob = logprobs[target.token]
                # Ranking a token takes as long as scoring it, so only a filler's own tokens are ranked.
                if target.in_filler:
                    rank = int((logprobs >= logprob).sum())
                    scores[target] = _TokenScore(float(logprob), rank, int(logprobs.argmax()))
                else:
                    scores[target] = _TokenScore(float(logprob))
        return scores

    def _compute_logits(self, model_inputs: Sequence[_ModelInput]) -> Iterator[tuple[_ModelInput, Tensor]]:
        """Run the inputs in batches, and yield each with its logits.

        Only inputs of equal length share a batch, because padding changes some models' outputs.
        """
        inputs_by_lengths = defaultdict(list)
        for model_input in model_inputs:
            inputs_by_lengths[len(model_input.ids), len(model_input.decoder_ids)].append(model_input)
        for (length, decoder_length), group in inputs_by_lengths.items():
            batch_size = max(1, _TOKENS_PER_BATCH // max(length, decoder_length))
            for start in range(0, len(group), batch_size):
                batch = group[start : start + batch_size]
                ids = torch.tensor([row.ids for row in batch], device=self._device)
                inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
                if decoder_length:
                    inputs["decoder_input_ids"] = ids.new_tensor([row.decoder_ids for row in batch])
                with forward_kernels(self._device):
                    logits = self._model(**inputs).logits.cpu()
                yield from zip(batch, logits, strict=True)

    def _find_special_id(self) -> int:
        """Return the special token's id. An encoder-decoder without T5's sentinels uses its mask token.

        For such a model, this also changes `_objective` to `denoising`.
        """
        if self._objective != "span" or {_SENTINEL, _CLOSING_SENTINEL} <= self._tokenizer.get_vocab().keys():
            return super()._find_special_id()
        mask_id = self._tokenizer.mask_token_id
        if mask_id is None:
            raise PibBenchError(
                f"{self._spec.name} cannot fill a gap: it has neither a mask token nor T5's sentinels."
            )
        self._objective = "denoising"
        return int(mask_id)
