from tests.promises.conftest import bare_server, forker  # noqa: F401
