"""A `python` that starts in milliseconds, because it is forked from a process that has imported the slow libraries.

Each program still has a process of its own, with its own streams, folder, environment, signals and exit status. Use the
real `sys.executable` where imports, start-up or the tree of processes are the subject.
"""

import atexit
import ctypes
import gc
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from pathlib import Path

# Ray is not among them, since it reads its settings from the environment when it is imported.
IMPORTED = (
    "torch._dynamo",
    "pandas",
    "scipy.stats",
    "matplotlib.figure",
    "mlflow.store.tracking.sqlalchemy_store",
    "feint.commands.run",
    "feint.runtime.worker",
)
STREAMS = (0, 1, 2)


def can_fork():
    """CUDA does not survive a fork."""
    import torch

    from feint.runtime.children import SUPPORTED

    return SUPPORTED and not torch.cuda.is_available()


@cache
def python():
    """The words that stand for `python`. After them comes `-m MODULE` or a file, and then its arguments."""
    from feint.results.mlflow.tracking import quieten

    if not can_fork():
        return (sys.executable,)
    quieten()
    return served([sys.executable], IMPORTED)


@cache
def python_with_ray():
    """For the workers of a Ray that has this process's settings."""
    return served(python(), ["ray.tune"])


def served(interpreter, modules):
    # A socket needs a short path.
    folder = tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp")
    atexit.register(folder.cleanup)
    address = f"{folder.name}/socket"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [*interpreter, __file__, "serve", *modules]
        server = subprocess.Popen(command, stdin=listener, stdout=subprocess.DEVNULL, start_new_session=True)
    atexit.register(server.kill)
    return (sys.executable, "-S", "-P", __file__, address)


def feint(*arguments, cwd=None, **environment):
    """Runs the command to its end."""
    command = [*python(), "-m", "feint", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


def stand_in(address, arguments):
    """Has the server run the program, passes signals on to it, and ends as it ends."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"."], STREAMS)
        server = Connection(line.detach())
    server.send((arguments, Path.cwd(), dict(os.environ), os.getpid()))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: server.send(number))
    status = server.recv()
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(modules):
    """Returns only in a forked process, with what that is to run."""
    from feint.runtime.children import on_parents_death

    on_parents_death(signal.SIGKILL)
    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()
    gc.enable()
    listener = socket.socket(fileno=0)
    while True:
        line, _ = listener.accept()
        if os.fork() == 0:
            listener.detach()
            on_parents_death(signal.SIGKILL)
            return supervised(line)
        line.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def supervised(line):
    """Forks again and returns in the new process. The old one gives it the stand-in's signals, and reports its end."""
    streams = socket.recv_fds(line, 1, len(STREAMS))[1]
    client = Connection(line.detach())
    request = client.recv()
    pid = os.fork()
    for number, stream in zip(STREAMS, streams, strict=True):
        if pid == 0:
            os.dup2(stream, number)
        os.close(stream)
    if pid == 0:
        client.close()
        # Ray ends a worker's whole group.
        os.setpgrp()
        return request

    def pass_on_signals():
        with suppress(EOFError, OSError):
            while True:
                os.kill(pid, client.recv())
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=pass_on_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        client.send(status)
    os._exit(0)


def see_files_as(pid):
    """One node of the tests' cluster has a folder hidden from it, by a mount namespace."""
    theirs = Path(f"/proc/{pid}/ns/mnt")
    if not theirs.samefile("/proc/self/ns/mnt"):
        with theirs.open("rb") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def run(arguments, folder, environment, caller):
    """As `python ARGUMENTS` would."""
    see_files_as(caller)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, closefd=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.modules["numpy"].random.seed()
    sys.path[:1] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if PathFinder.find_spec("feint").origin != sys.modules["feint"].__file__:
        # A cluster's worker is to run the source that its driver sent.
        for name in [name for name in sys.modules if name.partition(".")[0] == "feint"]:
            del sys.modules[name]
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            sys.path.insert(0, str(folder))
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [file, *_]:
            sys.argv = arguments
            sys.path.insert(0, str(Path(file).resolve().parent))
            runpy.run_path(file, run_name="__main__")


def run_and_exit(request):
    """Python's own exit would spend half a second on taking the libraries apart."""
    status = 0
    try:
        run(*request)
    except SystemExit as ending:
        status = ending.code or 0
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        run_and_exit(serve(sys.argv[2:]))
    else:
        stand_in(sys.argv[1], sys.argv[2:])
