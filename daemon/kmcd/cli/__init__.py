"""The `kmcd` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from kmc.errors import InputError
from kmcd.errors import DaemonError

COMMANDS = {
    "run": "kmcd.cli.run",
    "status": "kmcd.cli.status",
    "export": "kmcd.cli.export",
    "explain": "kmcd.cli.explain",
    "tail": "kmcd.tools.tail",
    "replay": "kmcd.tools.replay",
    "inspect": "kmcd.tools.inspect",
    "import": "kmcd.cli.history",
    "backup": "kmcd.cli.backup",
    "restore": "kmcd.cli.restore",
    "demo": "kmcd.tools.demo",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="kmcd", description="Keep a stream of clicks valued.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, path in COMMANDS.items():
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            continue
        purpose = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=purpose, description=module.__doc__)
        module.configure(command)
        command.set_defaults(command=module.run)
    args = parser.parse_args(argv)
    try:
        args.command(args)
    except (InputError, DaemonError) as error:
        print(f"kmcd: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
