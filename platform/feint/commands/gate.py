"""`feint gate`, on a run's folder."""

from pathlib import Path
from typing import Any

from feint.base.errors import InputError
from feint.results.folder import RunFolder
from feint.results.verdicts.gate import Gate, Verdict, junit_xml


def gate(
    run: str | Path,
    *,
    requirements: Any = None,
    baseline: str | Path | None = None,
    tolerance: float = 0.0,
    junit: str | Path | None = None,
    **flags: Any,
) -> Verdict:
    """Judge a finished run. `flags` are the keys of a requirement, as in `min_success="99%"` or `max_risk="0.1/h"`.

    `requirements` are a file, or what it would hold. With no bar at all, those of the run's audit are judged.
    """
    folder, before = RunFolder(Path(run).expanduser()), RunFolder(Path(baseline).expanduser()) if baseline else None
    checks = Gate(requirements or (), before, tolerance, **flags).checks(folder)
    if junit:
        try:
            Path(junit).parent.mkdir(parents=True, exist_ok=True)
            Path(junit).write_bytes(junit_xml(folder.manifest()["name"], checks))
        except OSError as error:
            raise InputError(f"--junit: cannot write {junit} ({error.strerror}); choose another") from None
    return Verdict(checks)
