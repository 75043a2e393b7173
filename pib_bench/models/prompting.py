"""In-context learning: a causal language model learns from labelled examples in its prompt.

A prompt has one example on each line, as in "The dog barks. => A", and ends with the arrow of the text to
classify. The prediction is whichever of two label tokens has the higher logit there.
"""

import inspect
import math
from collections.abc import Sequence
from copy import deepcopy
from string import ascii_uppercase
from typing import Any, NoReturn

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import SAMPLE_TEXT, ModelSpec, Tokens
from pib_bench.models.bfloat16 import precision_context
from pib_bench.models.checkpoint import fingerprint
from pib_bench.models.devices import forward_kernels
from pib_bench.models.fast_layers import speed_up_layers
from pib_bench.models.language_model import LanguageModel
from pib_bench.models.memory import FROZEN_BYTES_PER_PARAMETER
from pib_bench.models.output_checks import RESHAPE_TOLERANCE, move_and_verify, sample_outputs, tensors_close
from pib_bench.results.entry import ModelInfo
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.results.records import Precision

_ARROW = " =>"


class PromptedModel(LanguageModel):
    """A causal language model for in-context learning. It implements `Backbone`, but is never trained.

    A prompt is `opening`, then for each example its tokens, its label and `ending`, and last the tokens of
    the text to classify.

    Attributes:
        opening: The token ids that begin every prompt.
        labels: The ids of the two label tokens. They are capital letters, so they hint at no meaning.
        ending: The token ids that end an example's line, after its label.
        max_tokens: The length of the model's context window.
        keeps_cache: Whether the key-value cache gives the same logits as rerunning the whole prompt. If not,
            callers must run the whole prompt each time.
    """

    # `Backbone` requires these, but prompts are never pooled, padded or packed.
    width = 0
    pad_id = 0
    max_packed_length = 0
    pads_safely = False

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        # The model is hashed and checked on the CPU in float32, and moved at the end.
        self.device = torch.device("cpu")
        self._precision: Precision = "float32"
        super().__init__(spec, self.device)
        if self._objective != "causal":
            raise PibBenchError(f"Prompting takes a model that reads from left to right, unlike {spec.name}.")
        self.unknown_id: int | None = self._tokenizer.unk_token_id
        self.max_tokens = self._max_tokens
        self.opening = [self._special_id]
        self.labels, self.ending = self._find_labels_and_ending()

        parameters = dict(self._model.named_parameters())
        self.info = ModelInfo(
            name=spec.name,
            revision=self.revision,
            weights_hash=fingerprint(self._checkpoint, self._model, parameters, SAMPLE_TEXT),
            parameters=sum(parameter.numel() for parameter in parameters.values()),
            architecture=self._model.config.model_type,
            kind="prompt",
            random_init=spec.random_init,
            precision=spec.precision,
        )
        self.training_bytes = FROZEN_BYTES_PER_PARAMETER * self.info.parameters

        arguments = inspect.signature(self._model.forward).parameters
        self._forward_options = {"logits_to_keep": 1} if "logits_to_keep" in arguments else {}
        # Some models name this argument `cache`.
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"
        # LongRoPE changes the encoding of every position once a prompt is long, which invalidates the cache.
        text_config = self._model.config.get_text_config().to_dict()
        self._uses_longrope = "longrope" in str(text_config.get("rope_parameters"))
        self.keeps_cache = self._cache_is_exact()

        move_and_verify(
            spec.name, device, lambda: self._model.to(device), lambda: sample_outputs(self._model)
        )
        speed_up_layers(self._model, spec.precision, device)
        self.device = device
        self._precision = spec.precision

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Format each text as a line of a prompt, up to the arrow before its label, and return its ids."""
        lines = []
        for text in texts:
            words = text.replace(PAIR_SEPARATOR, " | ").split()
            lines.append(" ".join(words) + _ARROW)
        return self._tokenize_raw(lines)

    def prompt_length(self, examples: Sequence[str], queries: Sequence[str]) -> int:
        """Count the tokens of a prompt that has all the labelled examples and then the longest query."""
        query_tokens = max(map(len, self.tokenize(queries))) if queries else 0
        answer_tokens = 1 + len(self.ending)
        example_tokens = sum(len(ids) + answer_tokens for ids in self.tokenize(examples))
        return len(self.opening) + example_tokens + query_tokens

    @torch.no_grad()
    def read(self, tokens: Tokens, cache: Any = None, use_cache: bool = True) -> tuple[Tensor, Any]:
        """Run a forward pass over the next tokens of a prompt.

        Args:
            tokens: The token ids that are not in the cache yet.
            cache: The key-value cache of the earlier tokens, if any. It is extended in place.
            use_cache: If False, `cache` is ignored, and `tokens` must be the whole prompt.

        Returns:
            The logits of the two labels as the next token, and the extended cache or None.
        """
        ids = torch.tensor([tokens], device=self.device)
        cache_input = {self._cache_argument: cache} if use_cache else {}
        with forward_kernels(self.device), precision_context(self._precision, self.device):
            output = self._model(input_ids=ids, use_cache=use_cache, **cache_input, **self._forward_options)
        label_logits = output.logits[0, -1, self.labels].float().cpu()
        new_cache = output[self._cache_argument] if use_cache else None
        return label_logits, new_cache

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Return 0, since no text is truncated. Callers check the whole prompt, with `prompt_length`."""
        return 0

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        """Return what a cache key must include for results on these texts, beyond the model's hash.

        That is the prompt's token ids themselves, which cover both its format and the tokenizer's rules.
        """
        settings: list[object] = [self.opening, self.labels, self.ending, self.tokenize(texts)]
        if self._uses_longrope:
            settings.append("no cache")
        return settings

    def device_tensors(self) -> list[Tensor]:
        """Return the model's parameters and buffers."""
        return [*self._model.parameters(), *self._model.buffers()]

    def start(self, vocabulary: Sequence[int]) -> NoReturn:
        raise TypeError("a prompted model is never trained")

    def token_embeddings(self, encoder: torch.nn.Module) -> NoReturn:
        raise TypeError("a prompted model is never trained")

    def _tokenize_raw(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize texts as they are, with no formatting and no special tokens."""
        # With `split_special_tokens`, a literal "</s>" in a user's text is tokenized as ordinary text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        rows: list[Tokens] = self._tokenizer(list(texts), **options)["input_ids"]
        return rows

    def _find_labels_and_ending(self) -> tuple[Tokens, Tokens]:
        """Return the ids of two label tokens, and the ids of the line break that follows a label.

        The labels are the first two capital letters that are each one known token after the arrow.
        """
        (question,) = self.tokenize([SAMPLE_TEXT])
        endings_by_label: dict[int, Tokens] = {}
        for letter in ascii_uppercase:
            example = f"{SAMPLE_TEXT}{_ARROW} {letter}"
            example_ids, line_ids = self._tokenize_raw([example, example + "\n"])
            if example_ids[:-1] != question or example_ids[-1] == self.unknown_id:
                continue
            label = example_ids[-1]
            endings_by_label.setdefault(label, line_ids[len(example_ids) :])
            if len(endings_by_label) == 2:
                return list(endings_by_label), endings_by_label[label]
        raise PibBenchError(
            f"The tokenizer of {self._spec.name} has no two letters that could serve as labels."
        )

    def _cache_is_exact(self) -> bool:
        """Return whether a copy of the key-value cache gives a whole sample prompt's logits, within 0.1%."""
        if self._uses_longrope:
            return False
        (query,) = self.tokenize([SAMPLE_TEXT])
        context = [*self.opening, *query, self.labels[0], *self.ending]
        expected, _ = self.read([*context, *query], use_cache=False)
        if not math.isfinite(expected.sum()):
            raise PibBenchError(f"{self._spec.name} gives scores that are not finite.")
        try:
            _, cache = self.read(context)
            # The second round shows whether using a copy has changed the original cache.
            for _ in range(2):
                logits, _ = self.read(query, deepcopy(cache))
                if not tensors_close(logits, expected, RESHAPE_TOLERANCE):
                    return False
        except Exception:  # A model without such a cache may raise anything.
            return False
        return True
