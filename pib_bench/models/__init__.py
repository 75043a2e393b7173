"""Load a Hugging Face text model, or the paper's LSTM, behind one small interface: `Backbone`.

A backbone is a tokenizer and an encoder, without a task head. The `model` argument of a public function
becomes one in these steps:

1. `loading.resolve_model_spec` turns the argument and its options into a `ModelSpec`, a small description
   from which any process can load the model. A model object is first saved to a folder, by `in_memory`.
2. `loading.load_backbone` picks the implementation: `lstm` for the name "lstm", `prompting` for in-context
   learning, `estimator` for the user's own learner, and `transformer` for everything else. The remaining
   steps are those of `transformer`.
3. `checkpoint.open_checkpoint` loads the Transformers model and tokenizer, from the local or Hub files
   that `checkpoint_files` finds. If they hold a PEFT adapter, `adapters` merges it into the weights.
4. `transformer.TransformerBackbone` wraps the tokenizer (`tokenization`) and the model (`encoder`). It runs
   a sample sentence to learn how the model behaves, and then moves the model to its device.

`backbone` defines `Backbone` and `ModelSpec`, so read it first. The other modules are:

- Users of a model: `classifier` puts a trainable head on a backbone, and `language_model` scores text with
  a checkpoint's own head.
- Hardware: `devices` and `memory`.
- Speed-ups: `bfloat16`, `fast_layers` and `packing`.
- Helpers: `output_checks` compares a model's outputs, `word_vectors` reads GloVe files for the LSTM, and
  `estimator_hash` identifies an estimator.

Transformers takes seconds to import, so nothing that the LSTM needs imports it.
"""
