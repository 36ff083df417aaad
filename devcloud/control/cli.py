"""A real OpenStack Keystone, Heat, Swift and Zaqar on 127.0.0.1, for tests. See README.md."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from control import lifecycle, machines
from control.errors import Error
from control.layout import PASSWORD, URLS
from control.stacks import Stacks


def main() -> int:
    try:
        return dispatch(parse_args())
    except (Error, OSError) as failure:
        sys.exit(f"devcloud: {failure}")


def dispatch(args: argparse.Namespace) -> int:
    if args.command == "stack":
        return stack(args)
    if args.command == "enter":
        machines.enter(args.machine, args.words)
    if args.command == "status":
        return 0 if lifecycle.status() else 1
    if args.command == "env":
        env(args.json)
    else:
        with lifecycle.exclusively():
            getattr(lifecycle, args.command)()
    return 0


def env(as_json: bool) -> None:
    values = {
        "OS_AUTH_URL": f"{URLS['keystone']}/v3",
        "OS_IDENTITY_API_VERSION": "3",
        "OS_USERNAME": "demo",
        "OS_PASSWORD": PASSWORD,
        "OS_PROJECT_NAME": "demo",
        "OS_USER_DOMAIN_NAME": "Default",
        "OS_PROJECT_DOMAIN_NAME": "Default",
        "OS_REGION_NAME": "RegionOne",
        "HEAT_URL": Stacks().endpoint,
        "HEAT_CFN_URL": f"{URLS['cfn']}/v1/",
    }
    if as_json:
        emit(values)
    else:
        print("\n".join(f"export {key}={shlex.quote(value)}" for key, value in values.items()))


def stack(args: argparse.Namespace) -> int:
    stacks, has_servers = Stacks(), False
    if args.verb in ("create", "update"):
        body = {"template": args.template.read_text("utf-8"), "parameters": dict(args.parameters)}
        if has_servers := machines.SERVER in body["template"]:
            body |= machines.STAND_IN
    if args.verb == "create":
        stacks.call("POST", "", {"stack_name": args.name, **body})
    path = stacks.locate(args.name)
    if args.verb == "boot-metadata":
        emit(stacks.boot_metadata(path, args.resource, args.timeout))
        return 0
    if args.verb == "update":
        stacks.call("PATCH", path, body)
    if args.verb in ("delete", "halt"):
        machines.destroy(path.split("/")[1])
    if args.verb == "delete":
        stacks.call("DELETE", path)
    if args.verb == "boot":
        stacks.boot(path)
    if args.verb in ("boot", "halt"):
        emit(machines.running(path.split("/")[1]))
        return 0
    succeeded = not args.wait or stacks.settle(
        path, args.verb.upper(), args.timeout, has_servers=has_servers
    )
    if args.verb != "delete" or not succeeded:
        emit(stacks.show(path))
    return 0 if succeeded else 1


def parameter(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="devcloud", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("prepare", help="install whatever is missing, and start nothing")
    commands.add_parser("up", help="install and start whatever is missing")
    commands.add_parser("down", help="stop the servers and keep the stacks")
    commands.add_parser("reset", help="stop the servers and forget the stacks")
    commands.add_parser("status", help="exit 0 if everything answers")
    exports = commands.add_parser("env", help="print URLs and credentials")
    exports.add_argument("--json", action="store_true")
    enter = commands.add_parser("enter", help="run a command, or a shell, on a server's machine")
    enter.add_argument("machine")
    enter.add_argument("words", nargs=argparse.REMAINDER, metavar="command")
    stacks = commands.add_parser("stack", help="work with stacks")
    verbs = stacks.add_subparsers(dest="verb", required=True)
    for name in ("create", "update", "show", "delete", "boot", "halt", "boot-metadata"):
        verb = verbs.add_parser(name)
        verb.set_defaults(wait=name == "delete")
        verb.add_argument("name")
        if name in ("create", "update"):
            verb.add_argument("template", type=Path)
            verb.add_argument(
                "-P", dest="parameters", metavar="K=V", type=parameter, action="append", default=[]
            )
            verb.add_argument("--wait", action="store_true", help="until COMPLETE or FAILED")
        if name == "boot-metadata":
            verb.add_argument("resource")
        if name not in ("show", "boot", "halt"):
            verb.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    return parser.parse_args()


def emit(document: Any) -> None:
    print(json.dumps(document, indent=2, sort_keys=True))
