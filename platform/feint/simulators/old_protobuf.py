"""Loads Python modules that protoc generated before version 3.19, which protobuf's compiled parser refuses to run.

protobuf's own remedy, its slow Python parser, can be chosen only before protobuf is first imported, and Ray has
imported it on every worker. So each module is built here from the schema that it holds, as a current one builds itself.
"""

import ast
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path


def load_messages(package: str) -> None:
    """After this, importing any `*_pb2` module of the package works."""
    for folder in import_module(package).__path__:
        for file in sorted(Path(folder).glob("*_pb2.py")):
            _load(f"{package}.{file.stem}")


def _load(name: str) -> None:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.internal import builder

    if name in sys.modules:
        return
    spec = find_spec(name)
    schema = _old_schema(Path(spec.origin)) if spec and spec.origin else None
    if spec is None or schema is None:
        import_module(name)
        return
    for dependency in descriptor_pb2.FileDescriptorProto.FromString(schema).dependency:
        _load(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
    module = module_from_spec(spec)
    descriptor = vars(module)["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(schema)
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, name, vars(module))
    sys.modules[name] = module
    package, _, attribute = name.rpartition(".")
    setattr(sys.modules[package], attribute, module)


def _old_schema(file: Path) -> bytes | None:
    """It is written as `serialized_pb=b"..."`, or as `serialized_pb=_b("...")`. A current module has neither."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.keyword) and node.arg == "serialized_pb":
            literal = ast.literal_eval(node.value.args[0] if isinstance(node.value, ast.Call) else node.value)
            return literal.encode("latin1") if isinstance(literal, str) else literal
    return None
