"""A chat model behind an OpenAI-compatible server, which gets the training rows in its prompt.

    export CHAT_URL=http://localhost:8000/v1 CHAT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
    pib-bench evaluate --estimator examples.chat_model:from_environment --train-rows 32

If the server needs a key, put it in CHAT_API_KEY. Each test sentence is one request.
"""

import os
from dataclasses import dataclass

from huggingface_hub import InferenceClient

# The prompt does not say what decides the label, since which rule the model infers is what is measured.
INSTRUCTION = "Each sentence belongs to class A or class B. Answer with that one letter."
LETTERS = ["A", "B"]


@dataclass
class ChatModel:
    """Shows each training row as one turn of a conversation, and reads the letter that the model generates.

    It has no `predict_proba`, because some servers silently return no log probabilities.
    """

    url: str
    model: str

    def fit(self, texts, labels):
        self.messages = [{"role": "system", "content": INSTRUCTION}]
        for text, label in zip(texts, labels, strict=True):
            self.messages.append({"role": "user", "content": text})
            self.messages.append({"role": "assistant", "content": LETTERS[label]})
        return self

    def predict(self, texts):
        # Without a key, the client would send this server your Hugging Face token.
        key = os.environ.get("CHAT_API_KEY", "").strip() or "no-key"
        try:
            with InferenceClient(base_url=self.url, api_key=key, timeout=300) as client:
                return [self._label(client, text) for text in texts]
        except Exception as error:
            # A server may quote the key when it rejects it.
            raise RuntimeError(str(error).replace(key, "[key]")) from None

    def _label(self, client, text):
        messages = [*self.messages, {"role": "user", "content": text}]
        reply = client.chat_completion(messages, model=self.model, temperature=0, max_tokens=4)
        answer = reply.choices[0].message.content or ""
        letter = answer.strip().removesuffix(".")
        if letter not in LETTERS:
            # Guessing here would hide a model that has not understood the task.
            raise ValueError(f"The model answered {answer!r} to {text!r}, which is neither A nor B.")
        return LETTERS.index(letter)


def from_environment():
    """Make the estimator for the server and the model that CHAT_URL and CHAT_MODEL name."""
    return ChatModel(os.environ["CHAT_URL"], os.environ["CHAT_MODEL"])
