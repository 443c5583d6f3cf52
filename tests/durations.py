"""Starts the longest files first, so that xdist's processes end together. `make durations` measures them anew."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

KEPT = Path(__file__).with_name("durations.json")
SHOWN = 40


def pytest_addoption(parser):
    parser.addoption("--keep-durations", action="store_true", help=f"write the files' durations to {KEPT.name}")
    parser.addoption("--cpu", action="store_true", help="list the tests that take most CPU time, children included")


def pytest_configure(config):
    if config.getoption("keep_durations") or config.getoption("cpu"):
        config.pluginmanager.register(Stopwatch())


def kept():
    return json.loads(KEPT.read_text())


def file_of(test):
    return test.nodeid.partition("::")[0]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A file that was never measured may be long, so it comes early."""
    if hasattr(config, "workerinput"):
        seconds = {file: spent["seconds"] for file, spent in kept().items()}
        items.sort(key=lambda item: (-seconds.get(file_of(item), 10), file_of(item)))


class CpuClock:
    """Of this process and its descendants. It samples them, since Ray does not wait for its workers when they end."""

    def __init__(self):
        self._seen = {}
        threading.Thread(target=self._keep_sampling, daemon=True).start()

    def seconds(self):
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with suppress(psutil.Error):
                self._seen[process] = sum(process.cpu_times()[:2])
        return sum(list(self._seen.values()))

    def _keep_sampling(self):
        while True:
            time.sleep(0.5)
            self.seconds()


class Stopwatch:
    def __init__(self):
        self.seconds, self.cpu, self.cpu_of_tests = Counter(), Counter(), Counter()

    def pytest_collection_finish(self):
        self.clock = CpuClock()
        self.counted = self.clock.seconds()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        if call.when == "teardown":
            report.cpu = self.clock.seconds() - self.counted
            self.counted += report.cpu
        return report

    def pytest_runtest_logreport(self, report):
        cpu = getattr(report, "cpu", 0)
        self.seconds[file_of(report)] += report.duration
        self.cpu[file_of(report)] += cpu
        self.cpu_of_tests[report.nodeid] += cpu

    def pytest_terminal_summary(self, terminalreporter, config):
        if hasattr(config, "workerinput"):
            return
        terminalreporter.section(f"{self.cpu.total():.0f} CPU seconds")
        for name, cpu in (*self.cpu.most_common(SHOWN), *self.cpu_of_tests.most_common(SHOWN)):
            if cpu >= 1:
                terminalreporter.line(f"{cpu:6.1f} {name}")
        if config.getoption("keep_durations"):
            self.keep(config.rootpath)

    def keep(self, root):
        """The files that did not run keep their figures."""
        measured = {
            file: {"seconds": round(self.seconds[file], 1), "cpu": round(self.cpu[file], 1)} for file in self.cpu
        }
        files = sorted((kept() | measured).items())
        lines = [f' "{file}": {json.dumps(spent)}' for file, spent in files if (root / file).exists()]
        KEPT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
