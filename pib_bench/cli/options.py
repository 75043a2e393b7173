"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Tasks = Annotated[
    list[str] | None,
    typer.Option(
        "--tasks", metavar="GLOB", help="Task names or globs, such as 'sva-*'. Repeat it, or use commas."
    ),
]
TaskDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder of your own grammars and task declarations.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that holds other results.")]
Revision = Annotated[str | None, typer.Option(help="A branch, tag or commit of the model.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[
    int | None, typer.Option(help="Runs at a time. By default, as many as cores, memory and GPUs allow.")
]
RandomInit = Annotated[
    bool, typer.Option("--random-init", help="Use the architecture without its pretrained weights.")
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run code that comes with the model.")
]
Vectors = Annotated[
    str | None,
    typer.Option(metavar="FILE_OR_REPO", help="Frozen word vectors, such as GloVe, for --model lstm."),
]
Model = Annotated[
    str, typer.Option(metavar="ID_OR_DIR", help="A Hugging Face model id, a local folder, or lstm.")
]
ProtocolName = Annotated[
    str, typer.Option(metavar="NAME_OR_FILE", help="smoke, demo, quick, standard, paper, or a TOML file.")
]
Lora = Annotated[bool, typer.Option("--lora", help="Train adapters in place of every weight.")]
