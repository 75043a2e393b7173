"""Mixed precision, LoRA, and running out of memory."""

import gc

import psutil
import pytest
import torch
from transformers import AutoConfig, BertModel

from helpers import TASK, variant
from pib_bench import Evaluation, PibBenchError, evaluate, predict
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import run_job
from pib_bench.runs.registry import make_job
from tiny_models import save_tiny

SMOKE = {"protocol": "smoke", "tasks": TASK, "quiet": True}


def codelengths(entry):
    return [cost for run in entry.runs for cost in run.block_bits]


@pytest.fixture
def job(all_rows):
    return make_job(RunId(task=TASK, kind="mdl_s", seed=1), all_rows[TASK], variant(), "encoder")


def test_mixed_precision_is_close_to_float32_and_cached_separately(bert):
    plain = evaluate(bert, **SMOKE, output="e.json")
    evaluation = Evaluation(bert, **SMOKE, precision="bfloat16")
    assert len(evaluation.pending) == 4
    dtypes = set()

    def record_dtypes(layer, _, output):
        if isinstance(layer, torch.nn.Linear):
            is_head = layer.out_features == 2
            dtypes.add((is_head, layer.weight.dtype, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(record_dtypes):
        mixed = evaluation.run()
    assert dtypes == {(False, torch.float32, torch.bfloat16), (True, torch.float32, torch.float32)}
    assert (plain.model.precision, mixed.model.precision) == ("float32", "bfloat16")
    assert codelengths(mixed) == pytest.approx(codelengths(plain), abs=0.01)


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "t5"])
def test_lora_trains_only_adapters_and_resets_them_for_each_run(tmp_path, job, architecture):
    backbone = load_backbone(
        ModelSpec(str(save_tiny(architecture, tmp_path)), lora=True), torch.device("cpu")
    )
    weights = dict(backbone.start([]).named_parameters())
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    trained = []
    for _ in range(2):
        run_job(backbone, job, 1e-2, "0" * 64)
        trained.append({name: weight.detach().clone() for name, weight in weights.items()})
    moved = {name for name in weights if not torch.equal(trained[0][name], before[name])}
    assert moved
    assert moved == {name for name in weights if "lora_" in name}
    assert all(torch.equal(trained[0][name], trained[1][name]) for name in weights)


def test_lora_is_recorded_and_shares_no_runs_with_full_fine_tuning(bert):
    evaluate(bert, **SMOKE)
    evaluation = Evaluation(bert, **SMOKE, lora=True)
    assert len(evaluation.pending) == 4
    assert evaluation.run().model.lora_rank == 8


def limit_tokens(monkeypatch, max_tokens):
    """Make BERT run out of memory on any batch that has more tokens than this."""
    forward = BertModel.forward

    def limited_forward(self, input_ids, **options):
        if input_ids.numel() > max_tokens:
            raise torch.OutOfMemoryError
        return forward(self, input_ids, **options)

    monkeypatch.setattr(BertModel, "forward", limited_forward)


def test_running_out_of_memory_gives_the_same_result_with_smaller_micro_batches(bert, new_cache, monkeypatch):
    unlimited = evaluate(bert, **SMOKE)
    new_cache()
    limit_tokens(monkeypatch, 40)
    limited = evaluate(bert, **SMOKE, output="limited.json")
    assert codelengths(limited) == pytest.approx(codelengths(unlimited), abs=1e-4)
    assert (limited.cost.trained_rows, limited.cost.scored_rows) == (
        unlimited.cost.trained_rows,
        unlimited.cost.scored_rows,
    )


def test_running_out_of_memory_on_a_single_row_is_an_error(bert, monkeypatch):
    evaluation = Evaluation(bert, **SMOKE)
    limit_tokens(monkeypatch, 1)
    with pytest.raises(PibBenchError, match="even for one row"):
        evaluation.run()


@pytest.mark.parametrize(
    ("native", "precision", "needed"),
    [
        (False, "auto", "4,827"),
        (True, "auto", "5,308"),
        (True, "float32", "4,827"),
        (False, "bfloat16", "5,789"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_from_its_config_alone(
    tmp_path, processor, native, precision, needed
):
    processor(native)
    sizes = {"hidden_size": 2**17, "intermediate_size": 2**17, "num_hidden_layers": 2}
    AutoConfig.for_model("llama", **sizes).save_pretrained(tmp_path)
    # Two layers of seven square matrices, at 20 bytes a parameter, and 32,000 embeddings at 4.
    # A trained parameter's bfloat16 copy takes 2 more bytes, or 4 where bfloat16 is emulated.
    with pytest.raises(PibBenchError, match=f"needs at least {needed} GB.*With lora=True it needs 979 GB"):
        evaluate(tmp_path, **SMOKE, precision=precision)
    with pytest.raises(PibBenchError, match=r"Running .* needs at least 979 GB of memory(?!.*lora)"):
        predict(tmp_path, tasks=SMOKE["tasks"])


def test_memory_is_flat_over_100_runs(bert, job):
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))

    def usage_after(runs):
        for _ in range(runs):
            run_job(backbone, job, 1e-4, "0" * 64)
        gc.collect()
        tensor_count = sum(type(item) in (torch.Tensor, torch.nn.Parameter) for item in gc.get_objects())
        return tensor_count, psutil.Process().memory_info().rss

    tensors, resident = usage_after(10)
    later_tensors, later_resident = usage_after(100)
    assert later_tensors <= tensors
    assert later_resident - resident < 10e6
