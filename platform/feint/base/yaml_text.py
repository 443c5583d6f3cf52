"""Reads YAML that people wrote, within limits, and never runs code."""

from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, SequenceNode

from feint.base.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 32, 100_000
_TOO_VAST = f"its aliases expand past {MAX_VALUES} values or {MAX_DEPTH} levels, the limits for YAML"
_REMEDIES = {"'\\t'": "indent with spaces, not tabs", "'`'": "remove the code fence"}


class _AsData(SafeConstructor):
    """Of Python tags. An OrderedDict is a mapping, a class is its name, and nothing is called."""

    def tagged(self, tag: str, node: Any) -> Any:
        if isinstance(node, SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return dict(*items) if tag.endswith("OrderedDict") else items
        if isinstance(node, MappingNode):
            return self.construct_mapping(node, deep=True)
        return tag.removeprefix("name:") if tag.startswith("name:") else node.value


_AsData.add_multi_constructor("tag:yaml.org,2002:python/", _AsData.tagged)


def read_settings(file: Path) -> dict[str, Any]:
    """Those that a training script has dumped, with Python tags."""
    content = read_yaml(file, _AsData)
    if not isinstance(content, dict | None):
        raise InputError("is no mapping of settings; copy it again")
    return content or {}


def read_yaml(file: Path, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    try:
        with file.open("rb") as stream:
            return parse_yaml(stream.read(MAX_BYTES + 1), constructor)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def parse_yaml(source: bytes | str, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    """YAML 1.2, in which `1e-3` is a number, `no` is a word, and a key may not stand twice."""
    if len(source) > MAX_BYTES:
        raise InputError(f"is larger than {MAX_BYTES // 1024} KB, the limit for YAML")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = constructor, MAX_DEPTH
    try:
        root = yaml.compose(source)
        _check_expansion(root)
        data = None if root is None else yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise InputError(f"is nested deeper than {MAX_DEPTH} levels, the limit for YAML") from None
    except DuplicateKeyError as error:
        key = error.problem.partition(" with value")[0].removeprefix("found ")
        raise InputError(f"line {error.problem_mark.line + 1}: {key}; keep one of the two") from None
    except MarkedYAMLError as error:
        remedy = next((text for sign, text in _REMEDIES.items() if sign in str(error.problem)), "correct the YAML")
        if (b"\xc2\xa0" in source) if isinstance(source, bytes) else "\xa0" in source:
            remedy = "it holds a no-break space, as text from a web page may; type a plain one"
        raise InputError(f"line {error.problem_mark.line + 1}: {error.problem}; {remedy}") from None
    except YAMLError as error:
        raise InputError(f"{str(error).splitlines()[0]}; save the file as plain UTF-8 text") from None
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"holds a value that YAML cannot read ({error}); put it in quotes") from None
    return unshared(data)


def _check_expansion(root: Node | None) -> None:
    """On the graph of nodes, since building a mapping writes out whatever its merge keys name."""
    budget = iter(range(2 * MAX_VALUES))

    def visit(node: Node | None, depth: int) -> None:
        if next(budget, None) is None or depth > MAX_DEPTH:
            raise InputError(_TOO_VAST)
        if isinstance(node, CollectionNode):
            for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
                visit(child, depth + 1)

    visit(root, 0)


def unshared(data: Any) -> Any:
    """A copy with aliases written out, so that an override changes one place. Aliases can make a tiny file vast."""
    budget = iter(range(MAX_VALUES))

    def copy(value: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > MAX_DEPTH:
            raise InputError(_TOO_VAST)
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in value.items()}
        return [copy(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value

    return copy(data, 0)
