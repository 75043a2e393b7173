"""`cloze`: its scores beside plain Transformers passes, and the files that it reads."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSeq2SeqLM

from explained_models import MASK_ID, save_language_model
from helpers import TASK
from pib_bench import PibBenchError, explain
from pib_bench.explain.cloze_ranking import Prompt, add_distractors, prompts_from_tasks, read_lama
from pib_bench.stats.proportions import paired_proportion_difference
from tiny_models import VOCABULARY, save_tokenizer, tiny_config

THE, KING, THANKS, NUN, QUEEN, EVER = (
    VOCABULARY[word] for word in ["the", "king", "thanks", "nun", "queen", "ever"]
)
ROWS = [
    {"masked_sentences": ["the king thanks [MASK] ever"], "obj_label": "the nun"},
    {"masked_sentence": "the nun thanks [MASK] ever", "obj_label": "queen"},
]


def write_prompts(*rows):
    Path("prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path("prompts.jsonl")


def run_cloze(*rows):
    return explain.cloze("model", data=write_prompts(*rows or ROWS), quiet=True, save=False)


def batch(*ids):
    return torch.tensor([ids])


def total_loss(model, ids, labels, scored_tokens):
    return -scored_tokens * model(ids, labels=labels).loss.item()


def test_a_causal_model_scores_the_whole_sentence_and_the_control_another_prompt():
    model = save_language_model(AutoModelForCausalLM, "gpt2")

    def score(subject, *filler):
        ids = batch(0, THE, subject, THANKS, *filler, EVER)
        return total_loss(model, ids, ids, ids.shape[1] - 1)

    result = run_cloze()
    first, second = result.prompts
    assert first.logprobs == pytest.approx({"the nun": score(KING, THE, NUN), "queen": score(KING, QUEEN)})
    # A random model pays for each token.
    assert (first.rank, first.tokens, first.vocabulary_rank, second.rank) == (2, 2, None, 1)
    assert second.control_rank == 1 + (score(KING, THE, NUN) > score(KING, QUEEN))
    logits = model(batch(0, THE, NUN, THANKS)).logits[0, -1]
    assert second.vocabulary_rank == 1 + logits.argsort(descending=True).tolist().index(QUEEN)
    assert [score.first.value for score in (*result.lengths, result.overall)] == [1, 0, 0.5]


def test_a_masked_model_fills_its_masks_from_left_to_right():
    model = save_language_model(AutoModelForMaskedLM, "bert", mask_token="<mask>")
    first = model(batch(THE, KING, THANKS, MASK_ID, MASK_ID, EVER)).logits[0, 3].log_softmax(0)[THE]
    second = model(batch(THE, KING, THANKS, THE, MASK_ID, EVER)).logits[0, 4].log_softmax(0)[NUN]
    assert run_cloze().prompts[0].logprobs["the nun"] == pytest.approx((first + second).item(), abs=1e-4)


def test_t5_writes_the_filler_between_its_sentinels():
    config = tiny_config("t5", vocab_size=MASK_ID + 2, decoder_start_token_id=1)
    (model := AutoModelForSeq2SeqLM.from_config(config).eval()).save_pretrained("model")
    save_tokenizer("model", extra_special_tokens=["<extra_id_0>", "<extra_id_1>"])
    written = [MASK_ID, THE, NUN, MASK_ID + 1]
    scores = model(batch(THE, KING, THANKS, MASK_ID, EVER), labels=batch(*written)).logits[0].log_softmax(1)
    expected = sum(scores[place, written[place]].item() for place in (1, 2, 3))
    assert run_cloze().prompts[0].logprobs["the nun"] == pytest.approx(expected, abs=1e-4)


def test_bart_writes_the_whole_sentence_and_needs_a_mask():
    model = save_language_model(AutoModelForSeq2SeqLM, "bart")
    with pytest.raises(PibBenchError, match="model cannot fill a gap"):
        run_cloze()
    save_tokenizer("model", mask_token="<mask>")
    gapped, whole = batch(THE, KING, THANKS, MASK_ID, EVER), batch(THE, KING, THANKS, THE, NUN, EVER)
    expected = total_loss(model, gapped, whole, 6)
    assert run_cloze().prompts[0].logprobs["the nun"] == pytest.approx(expected, abs=1e-4)


def test_ties_and_unknown_answers_are_wrong_and_names_are_escaped(cli):
    model = save_language_model(AutoModelForCausalLM, "gpt2")
    model.lm_head.weight.data.zero_()
    model.save_pretrained("model")
    relation = "[bold]$\\frac$ <b>\x1b[2J"
    rows = [{"sub_label": "the king", "obj_label": "zzz", "relation": "other"}]
    rows += [{"sub_label": word, "obj_label": word, "relation": relation} for word in ("nun", "queen")]
    files = ("--data", write_prompts(*rows), "--output", "out.json", "--figure", "out.svg")
    code, printed = cli("explain", "cloze", "--model", "model", "--template", "[X] thanks [Y]", *files)
    prompts = json.loads(Path("out.json").read_text())["prompts"]
    assert code == 0
    assert [(prompt["rank"], prompt["unaided"]) for prompt in prompts] == [(None, 0), (2, 0), (2, 0)]
    assert "no tokens for 1 answer" in printed
    assert "[bold]$\\frac$ <b>\\x1b[2J" in printed
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("row", "template"),
    [
        ({"masked_sentences": ["Dante was born", "in [MASK]."]}, None),
        ({"Masked Sentence": "Dante was born in <mask>."}, None),
        (
            {
                "evidences": [
                    {"masked_sentence": f"Dante was {verb} in [MASK]."} for verb in ("[MASK]", "born")
                ]
            },
            None,
        ),
        ({"sub_label": "Dante", "template": "[X] was born in [Y].", "masked_sentence": "a [MASK]"}, None),
        ({"sub_label": "Dante", "template": "[X] is [Y]"}, "[X] was born in [Y]."),
    ],
)
def test_each_form_of_lama_gives_the_same_prompt(row, template):
    prompts = read_lama(write_prompts(row | {"obj_label": "Florence", "predicate_id": "P19"}), template)
    assert prompts == [Prompt("P19", "Dante was born in ", ".", "Florence")]


@pytest.mark.parametrize(
    ("row", "template", "message"),
    [
        ({"masked_sentence": "a [MASK]", "obj_label": None}, None, "line 1: obj_label must"),
        ({"masked_sentence": "[MASK] [MASK]"}, None, "line 1: a prompt has one .*, not 2"),
        ({"masked_sentence": {"a": 1}}, None, "a text is expected"),
        ({"sub_label": "Dante"}, None, "with a template"),
        ({}, "[X] is [Y]", "sub_label must"),
        ({"sub_label": "Dante"}, "[X] is", "a template has one"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(row, template, message):
    with pytest.raises(PibBenchError, match=message):
        read_lama(write_prompts({"obj_label": "b"} | row), template)


def test_a_second_right_answer_is_not_a_distractor():
    facts = [("P1", "Swiss", "French"), ("P1", "Swiss", "German"), ("P1", "Dutch", "Dutch"), ("P2", "x", "y")]
    prompts = add_distractors([Prompt(group, subject, "", answer) for group, subject, answer in facts], 10)
    assert [sorted(prompt.distractors) for prompt in prompts] == [
        ["Dutch"],
        ["Dutch"],
        ["French", "German"],
        [],
    ]


@pytest.mark.parametrize("task", [TASK, "npi-plural", "gap-base-lexical"])
def test_the_independent_checker_accepts_a_grammars_answer_and_not_its_distractor(task, all_rows):
    read = all_rows[task].task.checker()
    prompts, _ = prompts_from_tasks([all_rows[task]], 20)
    assert len(prompts) == 20
    for prompt in prompts:
        assert [
            read(prompt.before + word + prompt.after).t for word in (prompt.answer, *prompt.distractors)
        ] == [True, False]


def test_a_template_without_the_subject_is_refused():
    with pytest.raises(PibBenchError, match="same prompt"):
        read_lama(write_prompts({"sub_label": "Dante", "obj_label": "b"}), "[x] was born in [Y].")


def test_two_prompts_that_beat_their_control_are_not_significant():
    # 3/4 - 1/4, give or take 1.96 * sqrt(0.75 / 4).
    gain = paired_proportion_difference([True] * 2, [False] * 2)
    assert (gain.value, gain.low, gain.high) == pytest.approx((1, -0.3487, 1), abs=1e-4)
    assert paired_proportion_difference([True] * 10, [False] * 10).low > 0


def test_the_sentences_of_a_file_are_read_as_written_and_a_blank_one_is_missing():
    row = {"masked_sentences": [" cafe\u0301\r\n[MASK] ever\n"], "obj_label": "nun", "template": " "}
    (prompt,) = read_lama(write_prompts(row))
    assert (prompt.before, prompt.after) == (" cafe\u0301\r\n", " ever\n")
    with pytest.raises(PibBenchError, match="obj_label"):
        read_lama(write_prompts(row | {"obj_label": " "}))

    save_language_model(AutoModelForCausalLM, "gpt2")
    pair = {"sentence_good": " the nun\n", "sentence_bad": "the  cafe\u0301 "}
    (scored,) = explain.pairs("model", data=write_prompts(pair), quiet=True, save=False).pairs
    assert scored.model_dump(include=set(pair)) == pair
    with pytest.raises(PibBenchError, match="must each hold a sentence"):
        explain.pairs("model", data=write_prompts(pair | {"sentence_bad": "\n"}), quiet=True, save=False)
