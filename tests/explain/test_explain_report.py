"""`explain report`: one fine-tuning, every method that applies, and one page."""

from html.parser import HTMLParser
from pathlib import Path

import pytest
from transformers import AutoModelForMaskedLM

from explained_models import save_language_model
from helpers import TASK, reviews, write_csv
from pib_bench import PibBenchError, explain
from pib_bench.cli.explain import METHODS
from pib_bench.models import checkpoint

OPTIONS = {"protocol": "smoke", "rows": 8, "quiet": True}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_it_gives_what_each_method_gives_alone_from_three_loads(cache, monkeypatch):
    save_language_model(AutoModelForMaskedLM, "bert", mask_token="<mask>")
    loads = []

    def counted(spec, *rest):
        loads.append(spec)
        return checkpoint.open_checkpoint(spec, *rest)

    for module in ("transformer", "language_model"):
        monkeypatch.setattr(f"pib_bench.models.{module}.open_checkpoint", counted)
    result = explain.report("model", TASK, **OPTIONS)
    assert len(loads) == 3
    assert len(list((cache / "tuned").iterdir())) == 1
    assert list(result.skipped) == ["prime"]
    assert result.explanations.keys() == METHODS.keys() - {"report", "prime"}
    (path,) = Path("results/explain").iterdir()
    sources = [attributes["src"] for _, attributes in Page(path).tags if "src" in attributes]
    assert len(sources) == len(result.explanations)
    assert all(src.startswith("data:") for src in sources)
    # These come after methods that edit the model or go back to its first weights.
    assert explain.tree("model", TASK, **OPTIONS) == result.explanations["tree"]
    assert explain.layers("model", TASK, rows=8, quiet=True) == result.explanations["layers"]
    assert explain.cloze("model", TASK, rows=8, quiet=True) == result.explanations["cloze"]


def test_on_a_table_it_says_what_does_not_apply_and_escapes_the_text(cli):
    attack = "<script>$\\x$</script>"
    write_csv("a<b>.csv", [(f"{text} {attack}", ("<i>", "<u>")[label]) for text, label in reviews()])
    data = ("--data", "a<b>.csv", "--spurious-regex", "often", "--positive", "<u>")
    code, printed = cli(
        "explain",
        "report",
        "--model",
        "lstm",
        "--protocol",
        "smoke",
        "--rows",
        8,
        *data,
        "--output",
        "a.html",
    )
    page = Page("a.html")
    assert code == 0
    assert not {"script", "b", "i", "u"} & {tag for tag, _ in page.tags}
    assert attack in page.text
    assert "a<b>.csv" in page.text
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "h2"]
    assert sections == ["reduce", "saliency", "context", "neurons", "tree", "layers", "not-run"]
    for reason in (
        "has no attention",
        "not a chain of blocks",
        "has none",
        "unacceptable twins",
        "too costly",
    ):
        assert reason in page.text
        assert reason in " ".join(printed.split())


@pytest.mark.parametrize(
    ("output", "message"), [("mine.html", "something else"), ("a.json", "ends in .html")]
)
def test_another_file_is_never_replaced(output, message, cache):
    Path("mine.html").write_text("<p>Mine</p>")
    with pytest.raises(PibBenchError, match=message):
        explain.report("lstm", output=output)
    assert not (cache / "tuned").exists()
