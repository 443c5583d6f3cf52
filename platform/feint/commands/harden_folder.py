"""The folder that `feint harden` writes. What can be seen in it is always of one hardening.

A hardening is made in a draft, where an interrupted one resumes. It is then published by renaming: first the earlier
result leaves, and then the new one arrives. The draft's name tells how far that got, so the next call can finish it.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from feint.base.errors import InputError, writing_to
from feint.base.temporary import remove, remove_abandoned, temporary_folder
from feint.base.yaml_text import parse_yaml
from feint.results.attempts import MARK, Attempt
from feint.results.folder import RunFolder
from feint.suite.schema.files import yaml_text
from feint.usercode.named import LABEL, name_of
from feint.victims.card import CARD, WEIGHTS
from feint.victims.original_format import SUFFIXES

BEFORE, AFTER, POLICY, ONNX, SUMMARY = "before", "after", "policy", "policy.onnx", "summary.txt"
EXPORTS = tuple(f"{POLICY}{suffix}" for suffix in SUFFIXES.values())
ATTACK, FROM_FINETUNING = "attack", "from the fine-tuning"
"""The folder of its strongest attack, and that one's label in the second run."""
EARLIER = "earlier"
_SEARCH = "search"
"""A third run, which earlier releases wrote."""
_RUNS = (_SEARCH, BEFORE, AFTER)
_CARD_FILES = (f"{POLICY}/{WEIGHTS}", f"{POLICY}/{CARD}")
_PARTS = (_SEARCH, BEFORE, *_CARD_FILES, *EXPORTS, ATTACK, AFTER, SUMMARY)
"""In the order in which they arrive. They leave in the opposite one, so none is there without what it speaks of."""
_DRAFT, _LEAVING, _ARRIVING, _DISPLACED = ".draft", ".leaving", ".arriving", "displaced"


class HardenFolder(ExitStack):
    """Leaving it releases what it has taken."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.draft = path / _DRAFT
        self._holds: dict[Path, Attempt] = {}

    def check_free(self) -> None:
        """Refuse it if it holds what no hardening wrote."""
        found = [entry for entry in self.path.glob("[!.]*") if not _is_empty_folder(entry)]
        own = all(entry.name in (*_PARTS, POLICY, EARLIER) for entry in found)
        if self.path.is_file() or not own or (found and not self._is_hardening()):
            raise InputError(f"--out: {self.path} holds other things; choose a new or empty folder")
        for link in filter(Path.is_symlink, self.path.glob("[!.]*")):
            raise InputError(f"--out: {link} is a link, and what it leads to would be changed; choose another folder")

    def check_outside(self, inputs: Iterable[Path]) -> None:
        """A folder among them stands for its files too, which may be links."""
        for given in filter(os.path.exists, inputs):
            files = given.glob("[!.]*") if given.is_dir() else ()
            if any(
                path.resolve().is_relative_to(self.path.resolve()) for path in (given, *filter(Path.is_file, files))
            ):
                raise InputError(f"--out: {self.path} holds the input {given}, which would be replaced; choose another")

    def check_store(self, store: str | Path | None) -> None:
        if store and Path(store).expanduser().resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"--store: {store} is inside --out, which holds one hardening alone; choose another")

    def expect(self) -> None:
        """Before the input is checked: take it only if a hardening has been there, so that no new one is made."""
        if self._is_hardening():
            self.take()

    def take(self) -> None:
        """Raises `InputError` if another command has it. Until this one ends well, no gate passes on an older run."""
        self._hold(self.path)
        with writing_to(self.path):
            self._finish_publishing()
            self.draft.mkdir(exist_ok=True)
        remove_abandoned(self.draft)
        for run in filter(Path.is_dir, (self.path / name for name in _RUNS)):
            self._hold(run)

    def run(self, name: str) -> Path:
        """Where one of the two runs is made. It starts as a copy of the published one, whose store it so reuses."""
        if (self.path / name).is_dir() and not (self.draft / name).exists():
            with writing_to(self.path), temporary_folder(self.draft) as aside:
                shutil.copytree(self.path / name, aside / name, symlinks=True).rename(self.draft / name)
        return self.draft / name

    def publish(self, summary: str, improved: bool) -> Path | None:
        """Returns where the earlier result went, if it had another policy."""
        with writing_to(self.path):
            (self.draft / SUMMARY).write_text(summary, encoding="utf-8")
            (self.draft / _DISPLACED / POLICY).mkdir(parents=True, exist_ok=True)
            if improved:
                self._name_the_published_policy(RunFolder(self.draft / AFTER))
            else:
                for name in (AFTER, ATTACK, *EXPORTS, POLICY):
                    remove(self.draft / name)
            self._stage_card(improved)
            self.draft.rename(self.path / _LEAVING)
            kept = self._finish_publishing()
        self._holds[self.path].finish()
        return kept

    def _is_hardening(self) -> bool:
        return any((self.path / name).exists() for name in (_DRAFT, _LEAVING, _ARRIVING, f"{BEFORE}/manifest.json"))

    def _hold(self, folder: Path) -> None:
        if folder not in self._holds:
            self._holds[folder] = self.enter_context(Attempt())
        self._holds[folder].take(folder)

    def _name_the_published_policy(self, after: RunFolder) -> None:
        """So that its episodes can be replayed once the draft is gone."""
        suite = parse_yaml(after.suite_text().encode())
        for victim in suite["victims"].values():
            victim["load"] = str((self.path / POLICY).resolve())
        for attack in (each for each in suite.get("attacks", ()) if each.get(LABEL) == FROM_FINETUNING):
            attack[name_of(attack)]["load"] = str((self.path / ATTACK).resolve())
        after.save(after.manifest()["name"], yaml_text(suite), after.cells())
        after.render()

    def _staged(self, part: str) -> Path:
        return (self.path / part).with_name(f".new-{Path(part).name}")

    def _stage_card(self, improved: bool) -> None:
        """Beside the earlier card, since `policy/` may be on a disk of its own, and that may be full."""
        self._unstage_card()
        if not improved:
            return
        try:
            (self.path / POLICY).mkdir(exist_ok=True)
            for part in _CARD_FILES:
                shutil.copyfile(self.draft / part, self._staged(part))
        except OSError:
            self._unstage_card()
            raise

    def _unstage_card(self) -> None:
        for part in _CARD_FILES:
            self._staged(part).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / POLICY).rmdir()

    def _finish_publishing(self) -> Path | None:
        """It may be killed at any point, and called again."""
        leaving, arriving = self.path / _LEAVING, self.path / _ARRIVING
        if leaving.exists():
            for part in reversed(_PARTS):
                _move(self.path / part, leaving / _DISPLACED / part)
            leaving.rename(arriving)
        if not arriving.exists():
            return None
        for part in _PARTS:
            _move(self._staged(part) if part in _CARD_FILES else arriving / part, self.path / part)
        self._unstage_card()
        kept = self._keep(arriving / _DISPLACED)
        shutil.rmtree(arriving)
        return kept

    def _keep(self, displaced: Path) -> Path | None:
        """No policy is ever deleted."""
        old, new = (folder / POLICY / WEIGHTS for folder in (displaced, self.path))
        is_same = old.exists() and new.exists() and filecmp.cmp(old, new, shallow=False)
        if is_same or not (old.exists() or any((displaced / name).exists() for name in EXPORTS)):
            return None
        for name in _RUNS:
            (displaced / name / MARK).unlink(missing_ok=True)
        (self.path / EARLIER).mkdir(exist_ok=True)
        places = (self.path / EARLIER / str(number) for number in count(1))
        return displaced.rename(next(place for place in places if not place.exists()))


def _move(source: Path, target: Path) -> None:
    if source.exists():
        shutil.move(source, target)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())
