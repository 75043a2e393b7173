"""A causal language model that learns from labelled rows in its context."""

import inspect
import math
from collections.abc import Sequence
from copy import deepcopy
from string import ascii_uppercase
from typing import Any, NoReturn

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.agreement import move_checked, trial_outputs
from pib_bench.models.backbone import TRIAL_TEXT, ModelSpec, Tokens
from pib_bench.models.bfloat16 import computing_in
from pib_bench.models.fingerprint import fingerprint
from pib_bench.models.kernels import without_cudnn_attention
from pib_bench.models.language_model import LanguageModel
from pib_bench.models.memory import FROZEN_BYTES
from pib_bench.models.token_states import ROUNDING, same
from pib_bench.models.tuning import tune
from pib_bench.results.parts import ModelInfo, Precision
from pib_bench.results.texts import PAIR_SEPARATOR

# A row reads "TEXT => A", on a line of its own.
_ARROW = " =>"


class PromptedModel(LanguageModel):
    """Stands where a `Backbone` would, but trains nothing. A row's tokens end just before its label.

    Attributes:
        opening: The tokens that begin a prompt.
        labels: Two tokens that mean nothing by themselves.
        ending: The tokens that follow a label.
    """

    width = pad_id = packs_up_to = 0
    pads_safely = False

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        super().__init__(spec, torch.device("cpu"))
        if self._kind != "causal":
            raise PibBenchError(f"Prompting takes a model that reads from left to right, unlike {spec.name}.")
        self.unknown_id: int | None = self._tokenizer.unk_token_id
        self.max_tokens, self.opening = self._max_tokens, [self._marker]
        self.labels, self.ending = self._find_labels()
        weights = dict(self._model.named_parameters())
        self.info = ModelInfo(
            name=spec.name,
            revision=self.revision,
            weights_hash=fingerprint(self._checkpoint, self._model, weights, TRIAL_TEXT),
            parameters=sum(weight.numel() for weight in weights.values()),
            architecture=self._model.config.model_type,
            kind="prompt",
            random_init=spec.random_init,
            precision=spec.precision,
        )
        self.training_bytes = FROZEN_BYTES * self.info.parameters
        takes = inspect.signature(self._model.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # Transformers has renamed it.
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self.device = torch.device("cpu")
        self._precision: Precision = "float32"
        # LongRoPE turns every position otherwise once a prompt is long, and so outdates what was cached.
        settings = self._model.config.get_text_config().to_dict()
        self._rescales_positions = "longrope" in str(settings.get("rope_parameters"))
        self.keeps_cache = self._cache_is_exact()
        move_checked(spec.name, device, lambda: self._model.to(device), lambda: trial_outputs(self._model))
        tune(self._model, spec.precision, device)
        self.device, self._precision = device, spec.precision

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return self._encode(
            [" ".join(text.replace(PAIR_SEPARATOR, " | ").split()) + _ARROW for text in texts]
        )

    def prompt_length(self, shown: Sequence[str], asked: Sequence[str]) -> int:
        """Count the tokens of the longest prompt that shows some rows and then asks about one."""
        last = max(map(len, self.tokenize(asked))) if asked else 0
        return len(self.opening) + sum(len(row) + 1 + len(self.ending) for row in self.tokenize(shown)) + last

    @torch.no_grad()
    def read(self, tokens: Tokens, cache: Any = None, use_cache: bool = True) -> tuple[Tensor, Any]:
        """Return the two labels' logits after these tokens, and the cache, which is extended in place."""
        ids = torch.tensor([tokens], device=self.device)
        earlier = {self._cache_name: cache} if use_cache else {}
        with without_cudnn_attention(self.device), computing_in(self._precision, self.device):
            output = self._model(input_ids=ids, use_cache=use_cache, **earlier, **self._options)
        return output.logits[0, -1, self.labels].float().cpu(), output[
            self._cache_name
        ] if use_cache else None

    def count_too_long(self, texts: Sequence[str]) -> int:
        return 0

    def reading(self, texts: Sequence[str]) -> list[object]:
        # The tokens themselves, which cover the layout of a row and any tokenizer's rules.
        return [
            self.opening,
            self.labels,
            self.ending,
            self.tokenize(texts),
            *(["no cache"] if self._rescales_positions else []),
        ]

    def resting_tensors(self) -> list[Tensor]:
        return [*self._model.parameters(), *self._model.buffers()]

    def start(self, vocabulary: Sequence[int]) -> NoReturn:
        raise TypeError("a prompted model is never trained")

    def word_table(self, encoder: torch.nn.Module) -> NoReturn:
        raise TypeError("a prompted model is never trained")

    def _encode(self, texts: Sequence[str]) -> list[Tokens]:
        # A user's text that spells a special token stays text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        rows: list[Tokens] = self._tokenizer(list(texts), **options)["input_ids"]
        return rows

    def _find_labels(self) -> tuple[Tokens, Tokens]:
        """Find the first two capital letters that are one token after the arrow, and the line's end."""
        (question,) = self.tokenize([TRIAL_TEXT])
        endings: dict[int, Tokens] = {}
        for letter in ascii_uppercase:
            answered, line = self._encode([f"{TRIAL_TEXT}{_ARROW} {letter}{end}" for end in ("", "\n")])
            if answered[:-1] == question and answered[-1] != self.unknown_id:
                endings.setdefault(answered[-1], line[len(answered) :])
            if len(endings) == 2:
                return list(endings), endings[answered[-1]]
        raise PibBenchError(
            f"The tokenizer of {self._spec.name} has no two letters that could serve as labels."
        )

    def _cache_is_exact(self) -> bool:
        """Does a copy of the key-value cache give what the whole prompt gives, and spare the original?"""
        if self._rescales_positions:
            return False
        (row,) = self.tokenize([TRIAL_TEXT])
        shown = [*self.opening, *row, self.labels[0], *self.ending]
        whole, _ = self.read([*shown, *row], use_cache=False)
        if not math.isfinite(whole.sum()):
            raise PibBenchError(f"{self._spec.name} gives scores that are not finite.")
        try:
            _, cache = self.read(shown)
            return all(same(self.read(row, deepcopy(cache))[0], whole, ROUNDING) for _ in range(2))
        except Exception:  # Whatever a model without such a cache raises.
            return False
