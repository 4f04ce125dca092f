"""`somatize-jax COMMAND FOLDER`: `run` tunes a program, and the others work on any store."""

import argparse
import sys
from collections.abc import Sequence

from somatize_jax.cli import running, stored
from somatize_jax.errors import SomatizeError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="somatize-jax", description="Tune a program, or look at a stored study or sweep."
    )
    commands = parser.add_subparsers(required=True, metavar="command")
    parsers = {}
    for command in (running.run, *stored.COMMANDS):
        name, summary = command.__name__, command.__doc__
        parsers[name] = commands.add_parser(name, help=summary, description=summary)
        parsers[name].add_argument("folder", help="the store")
        parsers[name].set_defaults(command=command)
    running.add_options(parsers["run"])
    stored.add_options(parsers)

    words, program = list(sys.argv[1:] if arguments is None else arguments), []
    if words[:1] == ["run"] and "--" in words:
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    given = parser.parse_args(words, argparse.Namespace(program=program))
    try:
        given.command(given)
    except BrokenPipeError:
        sys.stdout = None  # the reader, such as `head`, has seen enough
    except KeyboardInterrupt:
        return 130
    except (SomatizeError, ImportError, OSError) as error:
        print(f"somatize-jax: {error}", file=sys.stderr)
        return 1
    return 0
