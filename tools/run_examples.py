"""Runs the manual's examples, with the commands and packages of the Python that runs this script.

Each page runs in a process and a temporary folder of its own, which starts with stand-ins for the reader's files.

\b
| Fenced block | Is |
| sh | Run |
| python | Run, with the names of the page's earlier blocks |
| protobuf | Checked by `netconf check`. A part of a job is put into a whole one first |
| One that starts with a line such as `# model.prototxt` | Saved under that name |
| One after the line `<!-- not run: REASON -->`; text; json | Left alone |
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
from example_files import write_example_files
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OUTPUT_LANGUAGES = ("text", "json")

_NOT_RUN = re.compile(r"<!-- not run: \S.* -->")
_FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
_DATA = 'layer { name: "data" type: kRecordInput store_conf { dataset: "fashion-mnist-mini" batchsize: 8 } }'
_CLASSIFIER = """
layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 10 } }
layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
"""


class Example(NamedTuple):
    line: int
    language: str
    text: str


def find_examples(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    lines = ["", *text.splitlines()]
    blocks = [token for token in MarkdownIt().parse(text) if token.type == "fence"]
    return [
        Example(block.map[0] + 1, block.info, block.content)
        for block in blocks
        if block.info not in OUTPUT_LANGUAGES and not _NOT_RUN.fullmatch(lines[block.map[0]].strip())
    ]


def whole_jobs(text: str) -> Iterator[str]:
    """The job, or one round a part: some layers, some fields of the top level, or each of some `store_conf`."""
    if "neuralnet" in text:
        yield text
    elif text.startswith("store_conf"):
        for conf in text.split("store_conf")[1:]:
            yield f'neuralnet {{ layer {{ name: "data" type: kRecordInput store_conf {conf} }} }}'
    elif text.startswith("layer"):
        yield f"neuralnet {{ {_DATA} {text} {_CLASSIFIER} }}"
    else:
        yield f"{text} neuralnet {{ {_DATA.replace('batchsize', 'holdout: 0.2 batchsize')} {_CLASSIFIER} }}"


def run_example(example: Example, names: dict[str, Any]) -> None:
    if file_name := _FILE_NAME.match(example.text):
        Path(file_name[1]).write_text(example.text, encoding="utf-8")
    elif example.language == "sh":
        subprocess.run(["sh", "-exc", example.text], check=True)
    elif example.language == "python":
        exec(compile(example.text, "<example>", "exec"), names)
    elif example.language == "protobuf":
        for job in whole_jobs(example.text):
            Path("example.prototxt").write_text(job, encoding="utf-8")
            subprocess.run(["netconf", "check", "example.prototxt"], check=True)
    else:
        raise ValueError(f"cannot run a block of the language {example.language!r}")


def run_page_here(page: Path) -> None:
    sys.path[0] = ""  # as in an interactive Python, which imports from the working directory
    names: dict[str, Any] = {}
    for example in find_examples(page):
        print(f"--- {page.name}:{example.line}", flush=True)
        run_example(example, names)


def run_page(page: Path, stand_ins: Path, verbose: bool) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(stand_ins, folder, dirs_exist_ok=True)
        command = [sys.executable, __file__, "--here", page]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    passed = done.returncode == 0
    if verbose or not passed:
        print(done.stdout)
    print(f"{page.name}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s", flush=True)
    return passed


_PAGE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("pages", nargs=-1, type=_PAGE)
@click.option("--except", "left_out", multiple=True, type=_PAGE, help="A page to leave out.")
@click.option("--verbose", is_flag=True, help="Show the output of pages that pass, too.")
@click.option("--here", is_flag=True, hidden=True)
def main(pages: tuple[Path, ...], left_out: tuple[Path, ...], verbose: bool, here: bool) -> None:
    if here:
        run_page_here(*pages)
        return
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    chosen = [page for page in pages or PAGES if page not in left_out and find_examples(page)]
    with tempfile.TemporaryDirectory() as folder:
        write_example_files(Path(folder))
        passed = [run_page(page, Path(folder), verbose) for page in chosen]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
