"""`python -m fastgd` is the `fastgd` command."""

import sys

from fastgd.cli import main

sys.exit(main())
