"""What the tests of the promises look at."""

from tests.fakes.messages import Reply
from tests.harness import eventually


def heard(sandbox):
    return ["SUCCESS" if signal.success else "FAILURE" for signal in sandbox.signals]


def lines(log, level):
    return [line for line in log.splitlines() if f" {level}: " in line]


def contents(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in files_in(directory)}


def files_in(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip(), path.name))


def out_of_order(sandbox, *, polls=False, signals=False):
    """Answer those with 503 from now on, and all else as usual."""
    sandbox.intercept = lambda request, _: (
        Reply(503) if (polls if request.method == "GET" else signals) else None
    )
