"""The man page and the shells' completion, both made from the command's own parsers."""

import argparse
import importlib

import shtab
from argparse_manpage.manpage import Manpage

from collectagent import __version__
from collectagent.cli import main
from collectagent.cli.parser import Parser

SUMMARY = "apply a Heat or CloudFormation stack's metadata to this server"
_COMPLETERS = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}
_FILES = {
    "/etc/collectagent/collectagent.yaml": "The settings.",
    "/etc/collectagent/hooks.d": "Executables that run when what they watch has changed.",
    "/etc/collectagent/health.d": "Executables that must pass after a change.",
    "/etc/collectagent/templates": "Files to render from the metadata.",
    "/var/lib/collectagent": "The state, which holds secrets.",
    "/usr/share/doc/collectagent": "The manual, and example templates.",
}


def man_page():
    parser = _whole_parser(for_completion=False)
    parser.man_short_description = SUMMARY
    page = Manpage(parser, _data={
        "project_name": "collectagent", "version": __version__, "manual_title": "User Commands",
    })  # fmt: skip
    files = "".join(f".TP\n.I {path}\n{what}\n" for path, what in _FILES.items())
    drop_ins = ", ".join(main.DROP_INS)
    examples = main._parser().epilog.removeprefix("examples:\n")
    sections = {
        "DROP-INS": f"{drop_ins}: each is a command too, and takes its original's options.\n",
        "EXAMPLES": f".nf\n{examples}.fi\n",
        "FILES": files,
    }
    rest = "".join(f".SH {title}\n{text}" for title, text in sections.items())
    return str(page) + rest.replace("-", r"\-")


def completion(shell):
    return shtab.complete(_whole_parser(for_completion=True), shell)


def _whole_parser(*, for_completion):
    """The command builds only the parser that it needs. This has them all, as subcommands."""
    top = main._parser()
    whole = argparse.ArgumentParser(top.prog, add_help=False)
    whole.description = top.description.partition("\n")[0]
    _copy_options(whole, [action for action in top._actions if action.option_strings])
    commands = whole.add_subparsers(metavar="COMMAND")
    for name, purpose in main.COMMANDS.items():
        own = Parser(f"collectagent {name}", purpose)
        hidden = [] if for_completion else list(own._actions)
        importlib.import_module(f"collectagent.cli.{name.replace('-', '_')}").add_arguments(own)
        command = commands.add_parser(name, help=purpose, description=own.epilog, add_help=False)
        _copy_options(command, [action for action in own._actions if action not in hidden])
    for name in main.DROP_INS if for_completion else ():
        commands.add_parser(name, help=f"stand in for {name}", add_help=False)
    return whole


def _copy_options(target, actions):
    for action in actions:
        if action.option_strings and action.metavar in _COMPLETERS:
            action.complete = _COMPLETERS[action.metavar]
        target._add_action(action)
