"""`python -m collectagent`."""

import sys

from collectagent.cli.main import main

sys.exit(main())
