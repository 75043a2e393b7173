"""A sentence's log-probability under a model's own language-model head."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import TRIAL_TEXT, ModelSpec
from pib_bench.models.hub import open_checkpoint
from pib_bench.models.kernels import without_cudnn_attention
from pib_bench.models.tokenizing import Tokenizing
from pib_bench.models.transformer import is_causal
from pib_bench.results.parts import LSTM_NAME

_HAS_HEAD = re.compile(r"(LMHeadModel|ForCausalLM|ForMaskedLM|ForPreTraining|ForConditionalGeneration)$")
SENTINEL = "<extra_id_0>"
# Each token of a pass has a score for every word of the vocabulary.
PASS_TOKENS = 1024


class LanguageModel:
    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._spec, self._device = spec, device
        if spec.name == LSTM_NAME:
            raise self._headless("it is a classifier alone")
        checkpoint = open_checkpoint(spec, device, self._head_class)
        if checkpoint.missing_weights:
            raise self._headless(f"it lacks {min(checkpoint.missing_weights)}")
        self.revision, self._checkpoint = checkpoint.revision, checkpoint
        self._model, self._tokenizer = checkpoint.model.to(device), checkpoint.tokenizer
        self._max_tokens = Tokenizing(spec, checkpoint).max_tokens
        self._marker = self._find_marker()
        if self._kind == "causal" and self._sees_ahead():
            raise PibBenchError(
                f"{spec.name} cannot score sentences from left to right: it sees later tokens."
            )

    def encode(self, text: str) -> tuple[list[int], list[int]]:
        """Return the ids, and the places of those that are scored."""
        causal = self._kind == "causal"
        encoded = self._tokenizer(
            text,
            add_special_tokens=not causal,
            return_special_tokens_mask=True,
            split_special_tokens=True,
            verbose=False,
        )
        ids = [self._marker] * causal + encoded["input_ids"]
        if len(ids) > self._max_tokens:
            raise PibBenchError(
                f"{self._spec.name} reads {self._max_tokens} tokens at most, "
                f'and "{text[:40]}..." has {len(ids)}.'
            )
        places = [n + causal for n, added in enumerate(encoded["special_tokens_mask"]) if not added]
        if not places:
            raise PibBenchError(f"{self._spec.name} finds no tokens in {text!r}.")
        return ids, places

    @torch.no_grad()
    def logprob(self, text: str) -> float:
        """Score a text in nats. A causal model reads left to right; others fill in each token in turn."""
        ids, places = (torch.tensor(part, device=self._device) for part in self.encode(text))
        with without_cudnn_attention(self._device):
            if self._kind == "causal":
                return _total(self._model(input_ids=ids[None]).logits[0, :-1], ids[1:])
            parts = places.split(max(1, PASS_TOKENS // len(ids)))
            return sum(_total(self._filled_in(ids, part), ids[part]) for part in parts)

    def named_fields(self) -> dict[str, Any]:
        """Return what a result says of the model."""
        return {"model": self._spec.name, "revision": self.revision, "random_init": self._spec.random_init}

    @property
    def scoring(self) -> str:
        return "log-probability" if self._kind == "causal" else "pseudo-log-likelihood"

    @torch.no_grad()
    def _sees_ahead(self) -> bool:
        ids = torch.tensor([self.encode(TRIAL_TEXT)[0]], device=self._device)
        return not is_causal(lambda ids: self._model(input_ids=ids).logits, ids)

    def _filled_in(self, ids: Tensor, places: Tensor) -> Tensor:
        copies, rows = ids.repeat(len(places), 1), torch.arange(len(places), device=self._device)
        copies[rows, places] = self._marker
        inputs = {"input_ids": copies, "attention_mask": torch.ones_like(copies)}
        if self._kind == "masked":
            logits: Tensor = self._model(**inputs).logits[rows, places]
        else:
            opening = ids.new_tensor([self._model.config.decoder_start_token_id, self._marker])
            logits = self._model(**inputs, decoder_input_ids=opening.expand(len(places), -1)).logits[:, 1]
        return logits

    def _head_class(self, config: Any) -> Any:
        # A head that shares the embeddings would load from any checkpoint, trained for it or not.
        saved_as = config.architectures or []
        if saved_as and not self._spec.random_init and not any(map(_HAS_HEAD.search, saved_as)):
            raise self._headless(f"it was saved as {saved_as[0]}")
        decodes = any(name.endswith("ForCausalLM") for name in saved_as) or getattr(
            config, "is_decoder", False
        )
        if getattr(config, "is_encoder_decoder", False):
            self._kind = "span"
            return transformers.AutoModelForSeq2SeqLM
        if not decodes and (
            type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
            or any(name.endswith("ForMaskedLM") for name in saved_as)
        ):
            self._kind = "masked"
            return transformers.AutoModelForMaskedLM
        self._kind = "causal"
        return transformers.AutoModelForCausalLM

    def _find_marker(self) -> int:
        """Find the token that starts a text, or that stands for a hidden one."""
        tokenizer = self._tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        marker, name = {
            "causal": (start, "start token"),
            "masked": (tokenizer.mask_token_id, "mask token"),
            "span": (tokenizer.get_vocab().get(SENTINEL), f"{SENTINEL} token, by which T5 fills a gap"),
        }[self._kind]
        if marker is None:
            raise PibBenchError(f"{self._spec.name} cannot score sentences: it has no {name}.")
        return int(marker)

    def _headless(self, reason: str) -> PibBenchError:
        return PibBenchError(
            f"{self._spec.name} has no language-model head to score sentences with: {reason}."
        )


def _total(logits: Tensor, targets: Tensor) -> float:
    return float(logits.log_softmax(dim=-1).gather(1, targets[:, None]).cpu().double().sum())
