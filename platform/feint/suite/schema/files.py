"""Finds, reads and writes suite files."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from feint.base.errors import InputError, located, unknown
from feint.base.settings import Name, Settings, absolute, listed
from feint.base.yaml_text import MAX_BYTES, read_yaml, unshared
from feint.suite.schema.keys import ROLES, PolicySource, Suite
from feint.suite.schema.requirements import requirements_of
from feint.usercode.named import name_of, short_name
from feint.usercode.user_classes import relative_to

INCLUDED = ("attacks", "threats")
_PACKAGE = Path(__file__).resolve().parents[2]


def shipped(kind: str) -> dict[str, Path]:
    """`suites` or `tune_configs`. A wheel holds them inside the package, and a clone at its top."""
    folder = _PACKAGE / kind if (_PACKAGE / kind).is_dir() else _PACKAGE.parents[1] / kind
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def find_file(name: str | Path, kind: str, noun: str, stem: str | None = None) -> Path:
    """The file at `name`, or else the shipped one of that name, or of `stem`."""
    path = Path(name).expanduser()
    ready = shipped(kind)
    stem = stem or str(name)
    if path.is_file():
        return path
    if stem in ready:
        return ready[stem]
    if Path(stem).stem != stem:
        named = f"for the shipped {noun} write {path.stem}" if path.stem in ready else f"give the path of a {noun}"
        raise InputError(f"{name}: no such file; {named}")
    raise InputError(f"{name}: no such file, and {unknown(f'shipped {noun}', stem, ready)}")


def find_suite(name: str | Path) -> Path:
    return find_file(name, "suites", "suite")


def read_mapping(file: Path) -> dict[str, Any]:
    data = read_yaml(file)
    if not isinstance(data, dict):
        raise InputError("should be a mapping of `key: value` lines; docs/reference.md lists the keys")
    return data


def read_suite(file: Path, overrides: Mapping[str, Any], preset: str | None = None) -> Suite:
    with located(file):
        return build_suite({"name": file.stem, **read_mapping(file)}, overrides, file.parent, preset)


def with_includes(written: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """With the attacks and the threats of the files that it includes after its own, and their presets before."""
    data = dict(written)
    if "attacks" in data:
        data["attacks"] = listed(data["attacks"])
    presets: dict[str, dict[str, Any]] = {}
    for name in listed(data.pop("include", None) or []):
        with located(f"include: {name}"):
            for key, items in read_mapping(Path(absolute(str(name), base))).items():
                if key in INCLUDED:
                    data[key] = [*listed(data.get(key, [])), *listed(items)]
                elif key == "presets":
                    presets = _merged(presets, items)
                else:
                    raise InputError(f"has `{key}`, and an included file holds only `attacks`, `threats` and `presets`")
    return data | {"presets": _merged(presets, data.get("presets"))} if presets else data


class _Presets(Settings):
    presets: dict[Name, dict[str, Any]]


def _merged(first: Mapping[str, dict[str, Any]], written: Any) -> dict[str, dict[str, Any]]:
    then = _Presets.parse({"presets": written or {}}).presets
    return {name: first.get(name, {}) | then.get(name, {}) for name in (*first, *then)}


def overridden(written: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    data = unshared(dict(written))
    for key, value in overrides.items():
        with located(f"cannot set {key}"):
            _override(data, key.split("."), unshared(value))
    return data


def build_suite(data: Mapping[str, Any], overrides: Mapping[str, Any], base: Path, preset: str | None = None) -> Suite:
    """Apply the preset and the overrides, validate, and make every path absolute, so that any worker can open it."""
    data = with_includes(data, base)
    if preset is not None:
        with relative_to(base):
            presets = Suite.parse(data | {"requirements": ()}).presets
        if preset not in presets:
            raise unknown("preset", preset, presets)
        with located(f"presets.{preset}"):
            data = overridden(data, presets[preset])
    data = with_includes(overridden(data, overrides), base)
    given = data.get("requirements")
    with located("requirements"):
        stated = requirements_of(absolute(str(given), base) if isinstance(given, str | Path) else given or ())
    with relative_to(base):
        suite = Suite.parse(data | {"requirements": stated})

    def anchored(sources: dict[str, PolicySource]) -> dict[str, PolicySource]:
        return {name: source.anchored(_base_of(source, base)) for name, source in sources.items()}

    attacks = tuple(
        named.changed(named.attack.model_copy(update={"load": absolute(named.loads, base)})) if named.loads else named
        for named in suite.attacks
    )
    policies = {role: anchored(getattr(suite, role)) for role in ROLES}
    threats = tuple(
        group.model_copy(update={"scale_of": absolute(group.scale_of, base)}) if group.scale_of else group
        for group in suite.threats
    )
    return suite.model_copy(update={**policies, "attacks": attacks, "threats": threats})


def _base_of(source: PolicySource, base: Path) -> Path:
    """A shipped suite's folder is not the user's, so a policy that they add to it may lie in the working folder."""
    file = str(source.load).partition(":")[0]
    is_users = source.load and Path(file).exists() and not (base / file).exists()
    return Path.cwd() if is_users and any(suite.parent == base for suite in shipped("suites").values()) else base


def _override(node: Any, path: list[Any], value: Any) -> None:
    """A list is entered by index, or by a name, which stands for every item that has it."""
    step: Any = path[0]
    if isinstance(node, list):
        if not (step.isdecimal() and int(step) < len(node)):
            places = [index for index, item in enumerate(node) if short_name(item) == step]
            if not places:
                raise InputError(f"{step!r} is no item of that list; use an index from 0 to {len(node) - 1}")
            for index in places:
                key = name_of(node[index])
                node[index] = node[index] if isinstance(node[index], dict) else {key: {}}
                _override(node[index], [key, *path[1:]], unshared(value))
            return None
        step = int(step)
    elif not isinstance(node, dict):
        raise InputError(f"{node!r} has no key {step!r}; set the whole value instead")
    if len(path) == 1:
        node[step] = value
        return None
    if isinstance(node, dict) and node.get(step) is None:
        node[step] = {}
    return _override(node[step], path[1:], value)


def suite_text(suite: Suite) -> str:
    """It runs as it is. Every default is written out, so that it means the same to a later feint, but for empty lists
    and for `batch`, which is obeyed only if it is given."""
    data = suite.model_dump(mode="json", exclude_none=True, exclude={"batch"} - suite.model_fields_set)
    data["threats"] = [_without_empty(threat) for threat in data["threats"]]
    for role in ROLES:
        for name, source in getattr(suite, role).items():
            written = data[role][name] = _without_empty(data[role][name])
            if source.train:
                written["train"]["env"] = source.train.env.model_dump(mode="json", exclude_none=True)
            if source.env:
                # What it leaves unstated comes from the policy's own recipe, not from the defaults.
                written["env"] = source.env.model_dump(mode="json", exclude_unset=True)
    return yaml_text(_without_empty(data))


def _without_empty(written: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if value not in ([], {})}


def yaml_text(data: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    stream = io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    # Folding a line can part a key from its colon, which no parser reads.
    yaml.width = MAX_BYTES
    yaml.dump(data, stream)
    return stream.getvalue()
