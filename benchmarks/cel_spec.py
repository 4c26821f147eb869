"""cel-spec's conformance cases, run on each CEL engine for Python that is installed.

python -m benchmarks.cel_spec CLONE    CLONE is a clone of google/cel-spec. It needs grpcio-tools.

Cases with protobuf messages or extensions are left out, since a rule can have neither.
"""

import importlib
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from google.protobuf import text_format

FILES = [
    *("basic", "comparisons", "conversions", "fields", "fp_math", "integer_math", "lists"),
    *("logic", "macros", "parse", "string", "timestamps"),
]


class NoPlainValue(Exception):
    pass


def plain(value):
    match kind := value.WhichOneof("kind"):
        case "null_value":
            return None
        case "list_value":
            return [plain(each) for each in value.list_value.values]
        case "map_value":
            return {plain(each.key): plain(each.value) for each in value.map_value.entries}
        case "object_value" | "type_value" | "enum_value":
            raise NoPlainValue
    return getattr(value, kind)


def cases(clone):
    """Each case's expression, variables, and value. An error is expected as `Exception`."""
    with tempfile.TemporaryDirectory() as folder:
        protos = [str(path) for path in (clone / "proto").rglob("*.proto")]
        protos = [path for path in protos if not re.search("service|policy", Path(path).name)]
        command = ["-m", "grpc_tools.protoc", f"-I{clone}/proto", f"--python_out={folder}"]
        subprocess.run([sys.executable, *command, *protos], check=True)
        Path(folder, "cel/__init__.py").touch()
        sys.path.insert(0, folder)
        for version in (2, 3):
            importlib.import_module(f"cel.expr.conformance.proto{version}.test_all_types_pb2")
        simple = importlib.import_module("cel.expr.conformance.test.simple_pb2")
        sys.path.pop(0)
        del sys.modules["cel"]  # an engine has that name too
    for name in FILES:
        text = (clone / f"tests/simple/testdata/{name}.textproto").read_text()
        # protobuf's parser for Python does not know this escape.
        text = re.sub(r"\\.", lambda escape: escape[0].replace("\\?", "?"), text)
        file = text_format.Parse(text, simple.SimpleTestFile())
        for test in (test for section in file.section for test in section.test):
            if test.container or re.search(r"protobuf|TestAllTypes", test.expr):
                continue
            try:
                given = {key: plain(each.value) for key, each in test.bindings.items()}
                if test.HasField("eval_error"):
                    yield test.expr, given, Exception
                else:
                    yield test.expr, given, plain(test.value) if test.HasField("value") else True
            except NoPlainValue:
                continue


def cel_expr_python(text, given):
    from cel_expr_python import cel

    env = cel.NewEnv()
    value = env.compile(text, disable_check=True).eval(data=given)
    if value.type() == cel.Type.ERROR:
        raise ValueError(value.value())
    return value.plain_value()


def common_expression_language(text, given):
    import cel

    return cel.evaluate(text, given)


def cel_python(text, given):
    import celpy

    def python(value):
        if isinstance(value, dict):
            return {python(key): python(item) for key, item in value.items()}
        if isinstance(value, celpy.celtypes.BoolType):
            return bool(value)
        if isinstance(value, list):
            return [python(item) for item in value]
        kinds = (kind for kind in (bool, int, float, str, bytes) if isinstance(value, kind))
        return next((kind(value) for kind in kinds), value)

    env = celpy.Environment()
    variables = {name: celpy.json_to_cel(value) for name, value in given.items()}
    return python(env.program(env.compile(text)).evaluate(variables))


def is_same(got, expected):
    if isinstance(expected, float) and math.isnan(expected):
        return isinstance(got, float) and math.isnan(got)
    return got == expected and isinstance(got, bool) == isinstance(expected, bool)


def main():
    found = list(cases(Path(sys.argv[1])))
    for engine in (cel_expr_python, common_expression_language, cel_python):
        tally = Counter()
        for text, given, expected in found:
            try:
                got = engine(text, given)
            except ImportError:
                break
            except BaseException as error:  # a panic in Rust is no Exception
                outcome, got = "right" if expected is Exception else "an error", error
            else:
                outcome = "right" if is_same(got, expected) else "a wrong value"
            tally[outcome] += 1
            if outcome != "right" and engine is cel_expr_python:
                print(f"  {outcome}: {text[:100]!r} gave {got!r:.100}")
        print(engine.__name__, dict(tally), flush=True)


if __name__ == "__main__":
    main()
