"""`python -m kiln` is the `kiln` command."""

import _kiln_commands

_kiln_commands.kiln()
