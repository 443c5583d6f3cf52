"""`feint ui`."""

import os
import socket
from pathlib import Path

from feint.base.errors import InputError
from feint.results.folder import RunFolder
from feint.results.mlflow import mirroring, tracking
from feint.results.sweep_folder import folder_at


def serve(run: Path, port: int) -> None:
    """Becomes MLflow's server, so that a signal to this process reaches it."""
    folder = folder_at(run)
    command, environment = tracking.ui_command(folder, port)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}); choose another") from None
    experiment = mirroring.mirror(folder, folder.render())
    page = tracking.page_url(experiment, port, charts=isinstance(folder, RunFolder))
    print(f"MLflow is starting; Ctrl-C stops it. Open {page}", flush=True)
    os.execve(command[0], command, environment)
