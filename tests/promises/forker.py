"""A server that holds on to its one agent in the background, so that a test need not."""

from tests.harness import PATIENCE, Server


class ForkingServer(Server):
    def __init__(self, root, forker):
        super().__init__(root)
        self.forker = forker
        self._launched = None

    def launch(self, *arguments, fault=()):
        """In the background, until the test ends."""
        self._launched = self.start(*arguments, fault=fault)

    def wait(self):
        return self._launched.wait(PATIENCE)

    def log(self):
        return self._launched.log()
