"""Finished steps, in a folder or at any URI that `pyarrow.fs` opens.

    KIND/KEY.json       the marker: the step's identity, its result with a checksum, its artifact's digest, its time,
                        and the footprint of the user's files that it has read
    KIND/KEY/DIGEST/    its files, if it has any
    KIND/KEY.partial/   the latest checkpoint of a step that has not finished, named by its time and digest

The marker is written last and publishes the step. A file appears whole or not at all, and one that is damaged later
counts as absent, as does a step whose footprint has changed.
Drafts, probes and claims have temporary names, and lie in the root or in a KIND.
"""

import hashlib
import io
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow
from pyarrow import fs

from feint.base import heartbeat
from feint.base.digests import digest, digest_files
from feint.base.errors import InputError, StepError, brief, check_format, located
from feint.base.temporary import is_abandoned, remove_abandoned, temporary_name
from feint.runtime.claims import claimed
from feint.suite.steps.base import Artifact, Damaged, Step, Stored
from feint.usercode.identity import places_of
from feint.usercode.identity.footprint import Footprint

FORMAT = 1
_DRAFT = ".draft-"


class _Entry(NamedTuple):
    stored: Stored | None = None
    footprint: Footprint | None = None


class Store:
    def __init__(self, location: str) -> None:
        # Never the location itself: a URI may hold a password.
        self._name = f"the {urlsplit(location).scheme} store" if "://" in location else f"the store {location}"
        if "://" not in location:
            self._files, self._root = fs.LocalFileSystem(), Path(location).expanduser().resolve().as_posix()
            return
        try:
            self._files, self._root = fs.FileSystem.from_uri(location)
        except (pyarrow.ArrowException, OSError):
            raise InputError(f"{self._name} does not open; give a folder, or a URI that pyarrow.fs knows") from None

    @property
    def on_disk(self) -> bool:
        return isinstance(self._files, fs.LocalFileSystem)

    @property
    def folder(self) -> Path | None:
        return Path(self._root) if self.on_disk else None

    def check_writable(self) -> None:
        self.remove_probe(self.leave_probe())

    def leave_probe(self) -> str:
        """Write a file by which another machine can tell that it sees this very store."""
        probe = temporary_name("probe-")
        try:
            self._write(probe, io.BytesIO(b"probe"))
        except OSError as error:
            raise InputError(f"cannot write to {self._name} ({brief(error)}); choose another --store") from None
        return probe

    def renew_probe(self, probe: str) -> None:
        """A run on another machine takes a probe that stays unchanged for that of a killed run."""
        with suppress(OSError):
            self._write(probe, io.BytesIO(b"probe"))

    def remove_leftovers(self) -> None:
        """The probes, claims and drafts of killed runs."""
        with suppress(OSError):
            for file in self._files.get_file_info(fs.FileSelector(self._root, allow_not_found=True)):
                if self.on_disk and file.type == fs.FileType.Directory:
                    remove_abandoned(Path(file.path))
                elif is_abandoned(file.base_name, file.mtime and file.mtime.timestamp()):
                    self.remove_probe(file.base_name)

    def remove_probe(self, probe: str) -> None:
        with suppress(OSError):
            self._files.delete_file(f"{self._root}/{probe}")

    def unseen(self, probe: str) -> str:
        """Why this machine cannot use the store in which `probe` was left, or nothing."""
        remedy = "give a --store that all nodes share, such as s3://" if self.on_disk else "give it the credentials"
        try:
            self._read(probe)
            self.check_writable()
        except FileNotFoundError:
            return f"does not see {self._name}; {remedy}"
        except (OSError, InputError) as error:
            return f"cannot use {self._name} ({brief(error.__context__ or error)}); {remedy}"
        return ""

    def keys(self, kind: str) -> set[str]:
        """Of the steps that have a marker, whole or not."""
        try:
            return {name.removesuffix(".json") for name in self._names(kind) if name.endswith(".json")}
        except NotADirectoryError:
            return set()
        except OSError as error:
            raise InputError(f"cannot read {self._name} ({brief(error)}); check it, or choose another") from None

    def get(self, step: Step) -> Stored | None:
        """A dataset is too large to check here, so the step that reads it does."""
        stored, footprint = self._entry(step)
        return stored if footprint is None or footprint.holds(places_of(step.fingerprints())) else None

    def latest(self, step: Step) -> Stored | None:
        """Whatever has happened to the user's files since."""
        return self._entry(step).stored

    def footprint(self, step: Step) -> Footprint | None:
        return self._entry(step).footprint

    def _entry(self, step: Step) -> _Entry:
        with self._answering():
            try:
                marker = json.loads(self._read(f"{step.kind}/{step.key}.json"))
                number = marker["format"]
            except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
                return _Entry()
            with located(self._name):
                check_format(number, FORMAT)
            if not {"result", "artifact"} <= marker.keys() or marker.get("sum") not in (None, digest(marker["result"])):
                return _Entry()
            artifact = self._artifact(step.kind, step.key, marker["artifact"])
            if artifact and not (self._names(artifact.path) if step.bulky else self._whole(artifact)):
                return _Entry()
            try:
                footprint = Footprint.from_json(marker["footprint"]) if marker.get("footprint") else None
            except (ValueError, TypeError):
                return _Entry()
            return _Entry(Stored(marker["result"], artifact, marker.get("seconds")), footprint)

    def put(
        self,
        step: Step,
        result: dict[str, Any],
        folder: Path,
        seconds: float | None = None,
        footprint: Footprint | None = None,
    ) -> Stored:
        """If another run has published the step meanwhile, that result stands."""
        if stored := self.get(step):
            return stored
        files, result = sorted(folder.iterdir()), json.loads(json.dumps(result))
        content = digest_files(files) if files else None
        artifact = self._artifact(step.kind, step.key, content)
        marker = {"format": FORMAT, "identity": step.identity(), "result": result, "sum": digest(result)}
        with self._answering():
            for file in files:
                with file.open("rb") as stream:
                    self._write(f"{step.kind}/{step.key}/{content}/{file.name}", stream)
            earlier = self._publish(step, marker | {"artifact": content, "seconds": seconds, "footprint": footprint})
        if earlier and artifact and artifact != earlier.artifact:
            with suppress(OSError):
                self._files.delete_dir(f"{self._root}/{artifact.path}")
        if step.resumes:
            with suppress(OSError):
                self._files.delete_dir(f"{self._root}/{self._partial(step)}")
        return earlier or Stored(result, artifact, seconds)

    def _publish(self, step: Step, marker: dict[str, Any]) -> Stored | None:
        """Write the marker, unless another run has published the step. Returns that run's result."""
        with claimed(self._files, self._root, step.key):
            earlier = self.get(step)
            if earlier is None:
                self._write(f"{step.kind}/{step.key}.json", io.BytesIO(json.dumps(marker).encode()))
            return earlier

    def discard(self, step: Step) -> None:
        """Its marker and its checkpoints. Its files stay, since another run may be reading them."""
        with self._answering():
            with suppress(FileNotFoundError):
                self._files.delete_file(f"{self._root}/{step.kind}/{step.key}.json")
            with suppress(FileNotFoundError):
                self._files.delete_dir(f"{self._root}/{self._partial(step)}")

    def keep_checkpoint(self, step: Step, content: bytes) -> None:
        """The earlier ones go only when this one is whole."""
        folder = self._partial(step)
        with self._answering():
            earlier = self._names(folder)
            # Another run on the same store may have finished the step, and removed the folder or its files.
            with suppress(FileNotFoundError):
                self._write(f"{folder}/{time.time_ns():020}-{hashlib.sha256(content).hexdigest()}", io.BytesIO(content))
                for name in earlier:
                    self._files.delete_file(f"{self._root}/{folder}/{name}")

    def checkpoint(self, step: Step) -> bytes | None:
        """The latest that is whole."""
        for name in reversed(self._names(self._partial(step))):
            with suppress(OSError):
                if name.endswith(hashlib.sha256(content := self._read(f"{self._partial(step)}/{name}")).hexdigest()):
                    return content
        return None

    def fetch(self, artifact: Artifact, folder: Path) -> None:
        """Copy an artifact into an empty local folder. Raises `Damaged`."""
        with self._answering(), suppress(FileNotFoundError):
            for name in self._names(artifact.path):
                with self._open(f"{artifact.path}/{name}") as stream, (folder / name).open("wb") as copy:
                    shutil.copyfileobj(stream, copy, 1 << 20)
        if digest_files(sorted(folder.iterdir())) != artifact.digest:
            raise self._withdrawn(artifact)

    def checked(self, artifact: Artifact) -> Path:
        """The folder of an artifact in a store `on_disk`. Raises `Damaged`."""
        if not self._whole(artifact):
            raise self._withdrawn(artifact)
        return Path(self._root, artifact.path)

    def _withdrawn(self, artifact: Artifact) -> Damaged:
        """Without its marker, its step is computed again."""
        kind, key, _ = artifact.path.split("/")
        with suppress(OSError):
            if not self._whole(artifact):
                self._files.delete_file(f"{self._root}/{kind}/{key}.json")
        return Damaged(f"{artifact.path} in {self._name} is damaged; check the disk, and run again", [key])

    def _whole(self, artifact: Artifact) -> bool:
        hashes = []
        with suppress(FileNotFoundError):
            for name in self._names(artifact.path):
                with self._open(f"{artifact.path}/{name}") as stream:
                    hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
        return digest(hashes) == artifact.digest

    def _names(self, folder: str) -> list[str]:
        """Hidden files are drafts, or were left by a file browser."""
        found = self._files.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return sorted(file.base_name for file in found if not file.base_name.startswith("."))

    def _open(self, path: str) -> Any:
        heartbeat.beat()
        return self._files.open_input_stream(f"{self._root}/{path}", compression=None)

    def _read(self, path: str) -> bytes:
        with self._open(path) as stream:
            return stream.read()

    def _write(self, path: str, content: IO[bytes]) -> None:
        """S3 publishes an object when it is closed, and has no folders and no rename. A disk needs a draft."""
        heartbeat.beat()
        folder, target = f"{self._root}/{path}".rpartition("/")[0], f"{self._root}/{path}"
        kind = path.partition("/")[0] if "/" in path else "."
        draft = f"{self._root}/{kind}/{temporary_name(_DRAFT)}" if self.on_disk else target
        if not isinstance(self._files, fs.S3FileSystem):
            self._files.create_dir(folder)
        try:
            with self._files.open_output_stream(draft, compression=None) as stream:
                shutil.copyfileobj(content, stream, 1 << 20)
            if self.on_disk:
                self._files.move(draft, target)
        finally:
            if self.on_disk:
                Path(draft).unlink(missing_ok=True)

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StepError(
                f"{self._name} failed ({brief(error)}); free some space or check the connection, and run again"
            ) from None

    @staticmethod
    def _partial(step: Step) -> str:
        return f"{step.kind}/{step.key}.partial"

    @staticmethod
    def _artifact(kind: str, key: str, content: str | None) -> Artifact | None:
        return Artifact(f"{kind}/{key}/{content}", content) if content else None
