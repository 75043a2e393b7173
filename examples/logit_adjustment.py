"""A `transformers.Trainer` loop, with and without logit adjustment. Trainer needs `pip install accelerate`.

    pib-bench evaluate --estimator examples.logit_adjustment:plain --output plain.json
    pib-bench evaluate --estimator examples.logit_adjustment:adjusted --output adjusted.json
    pib-bench compare adjusted.json plain.json

Logit adjustment adds a shallow model's log-probabilities to the logits during training. A row that word
counts already explain then has almost no loss, and the network learns from the others. This form of it is
also called a product of experts (Clark, Yatskar and Zettlemoyer 2019, arXiv 1909.03683).
"""

import tempfile
from dataclasses import dataclass

import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    logging,
    set_seed,
)

# The model is loaded again for every run.
logging.set_verbosity_error()
logging.disable_progress_bar()


class AdjustedTrainer(Trainer):
    """Adds each row's `offsets` to its logits before the loss."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels, offsets = inputs.pop("labels"), inputs.pop("offsets")
        outputs = model(**inputs)
        loss = torch.nn.functional.cross_entropy(outputs.logits + offsets, labels)
        return (loss, outputs) if return_outputs else loss


@dataclass
class FineTuned:
    """Fine-tunes a Transformers model. pib-bench sets `random_state` for each run."""

    model_name: str = "sentence-transformers/all-MiniLM-L6-v2"
    adjust_logits: bool = False
    learning_rate: float = 1e-4
    epochs: int = 3
    random_state: int = 0

    def fit(self, texts, labels):
        offsets = [[0.0, 0.0]] * len(texts)
        if self.adjust_logits:
            shallow = make_pipeline(CountVectorizer(token_pattern=r"\w+"), LogisticRegression(max_iter=1000))
            offsets = shallow.fit(texts, labels).predict_log_proba(texts).tolist()

        set_seed(self.random_state)
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_name)
        # On a GPU, Transformers would otherwise download kernels from the Hub.
        self.model = AutoModelForSequenceClassification.from_pretrained(
            self.model_name, num_labels=2, use_kernels=False
        )
        rows = [
            {**self.tokenizer(text), "labels": label, "offsets": offset}
            for text, label, offset in zip(texts, labels, offsets, strict=True)
        ]
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder,
                learning_rate=self.learning_rate,
                num_train_epochs=self.epochs,
                per_device_train_batch_size=16,
                seed=self.random_state,
                remove_unused_columns=False,
                dataloader_pin_memory=False,
                save_strategy="no",
                disable_tqdm=True,
            )
            trainer = AdjustedTrainer(
                self.model, arguments, train_dataset=rows, processing_class=self.tokenizer
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return self

    @torch.no_grad()
    def predict(self, texts):
        # The shallow model plays no part here.
        batch = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.model.device)
        return self.model.eval()(**batch).logits.argmax(dim=1)


plain = FineTuned()
adjusted = FineTuned(adjust_logits=True)
