"""The script for `ray submit CLUSTER.yaml platform/cluster/submit.py -- [sweep] SUITE [OPTIONS]`.

It runs `feint run` or `feint sweep` on the head, in the folder that the launcher files mount as ~/work.
"""

import os
import sys
from pathlib import Path

from feint.cli import main

if __name__ == "__main__":
    if (work := Path.home() / "work").is_dir():
        os.chdir(work)
    arguments = sys.argv[1:]
    command = arguments.pop(0) if arguments[:1] in (["run"], ["sweep"], ["doctor"]) else "run"
    sys.argv[1:] = [command, "--address", "auto", *arguments]
    main()
