"""The ``partwise`` command. Each command imports what it needs when it runs, to start quickly."""

import functools
import gc
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from partwise.cli.check_command import check
from partwise.cli.classify_command import classify
from partwise.cli.compare_command import compare, models
from partwise.cli.console import reporting, say
from partwise.cli.demo import demo
from partwise.cli.detect_command import detect, propose
from partwise.cli.evaluate_command import evaluate
from partwise.cli.explain_command import explain
from partwise.cli.export_command import export
from partwise.cli.label_command import label
from partwise.cli.match_command import circles, match
from partwise.cli.retrieve_command import index, search
from partwise.cli.train_command import train
from partwise.core.errors import PartwiseError
from partwise.core.ownership import guarding

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_EXAMPLES: dict[Callable[..., None], str] = {
    label: "photos/ -o labels.json",
    train: "train.json -o person.pw",
    detect: "face photos/ -o found.json --draw out/",
    classify: "scenes.pw photos/ -o classes.csv",
    evaluate: "person.pw test.json --report report.html",
    compare: "train.json test.json --report methods.html",
    explain: "person.pw -o learned.png",
    check: "train.json",
    match: "part.png tray.jpg --angles -30 30",
    circles: "pipes.jpg --radii 10 30 --table pipes.csv",
    propose: "photos/ -o windows.json --max-detections 50",
    index: "photos/ -o photos.pwi",
    search: "photos.pwi query.jpg --top 5",
    export: "cascade.pw -o cascade.xml",
    models: "",
    demo: "-o partwise-demo",
}


def _keeping_freed_memory(command: Callable[..., None]) -> Callable[..., None]:
    """Tune the allocator once the arguments are parsed, so that --help loads no NumPy."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from partwise.core.arrays import keep_freed_memory

        keep_freed_memory()
        command(**arguments)

    return run_command


for command, example in _EXAMPLES.items():
    # Click does not wrap a paragraph that starts with a backspace.
    epilog = f"\b\nExample:\n  partwise {command.__name__} {example}".rstrip()
    app.command(epilog=epilog)(_keeping_freed_memory(command))


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Learn to find, outline and classify objects from a few dozen labelled pictures."""
    if version:
        from partwise import __version__

        print(f"partwise {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _with_option_names(message: str) -> str:
    """The library's messages about a search option start with its name in Python."""
    names = re.compile(r"(min_size|max_size|scale_step|max_detections|min_neighbours)(?= )")
    if not names.match(message):
        return message
    return names.sub(lambda name: f"--{name[0].replace('_', '-')}", message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 1 if some pictures were left out, and 2 if nothing could be done."""
    with reporting() as outcome, guarding():
        try:
            status = app(arguments, prog_name="partwise", standalone_mode=False)
            sys.stdout.flush()
        except PartwiseError as error:
            say(f"error: {_with_option_names(str(error))}")
        except BrokenPipeError:  # the reader, such as head, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            say(f"error: {error}")
        except MemoryError:
            say("error: out of memory. Use fewer --jobs, or a larger --min-size.")
        except typer.Abort as error:
            # Typer takes every EOFError for a closed prompt, but here it comes from a file.
            if not isinstance(error.__cause__, EOFError):
                return 130
            say(f"error: a file ended too early, and may be damaged: {error.__cause__}")
        except typer.TyperException as error:
            say(f"error: {error.format_message().rstrip('.')}. See --help.")
        else:
            return status or int(outcome.skipped_pictures)
    return 2


def run() -> None:
    """The process's entry point."""
    # Numba's import makes very many lasting objects. Sweeping them again and again, and once
    # more at exit, would take as long as all the rest of a short run.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    sys.exit(status)
