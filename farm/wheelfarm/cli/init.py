"""`wheelfarm init`: write a commented starter matrix."""

from typing import Annotated

import typer

from wheelfarm.cli.options import DEFAULT_MATRIX, MatrixOption
from wheelfarm.errors import InputError
from wheelfarm.files import write_atomically
from wheelfarm.matrix.starter import starter


def command(
    matrix: MatrixOption = DEFAULT_MATRIX,
    gpu: Annotated[
        list[str] | None,
        typer.Option("--gpu", metavar="ARCH", show_default="A100", help="An arch or a card to build for. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a matrix that is already there.")] = False,
) -> None:
    """Write a commented starter matrix."""
    if matrix.exists() and not force:
        raise InputError(f"{matrix} is already there. Replace it with --force, or name another file with --matrix.")
    text = starter(python=["3.11"], torch=["2.8.0"], gpus=gpu or ["A100"], packages={"causal-conv1d": "1.5.3.post1"})
    write_atomically(matrix, text.encode())
    print(f"Wrote {matrix}. Edit it, then run `wheelfarm plan`.")
