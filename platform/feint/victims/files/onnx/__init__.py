"""An ONNX file, with its external data. It holds only operators and numbers, so loading one runs no code."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from gymnasium.spaces import Box

from feint.base.errors import InputError, brief, needs_extra
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.victims.files.loading import baseline_of, file_policy, required
from feint.victims.files.network import GREEDY, ProgramNetwork
from feint.victims.formats import ONNX, format_of
from feint.victims.networks.batching import Way
from feint.victims.networks.network import sliced
from feint.victims.policy import AS_SHIPPED, Policy

RUNS_CODE = False
OPTIONS = ("output",)


def claims(source: str) -> bool:
    return format_of(Path(source)) == ONNX


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    """onnxruntime says what the file does. Its translation into torch is used only where the two agree."""
    with needs_extra("onnx"):
        from feint.victims.files.onnx.runtime import Runtime, read
        from feint.victims.files.onnx.samplers import opened
        from feint.victims.files.onnx.translation import Translation, Untranslatable

    model, files = read(Path(source))
    runtime = Runtime(model)
    env = required(env, ONNX)
    discrete = not isinstance(spaces_of(env)[1], Box)
    inspectable, samples = opened(model, discrete)
    notices: tuple[str, ...] = ()
    # onnxruntime may refuse the changed graph, as it does one that mixes precisions. The file then plays as it is.
    with suppress(InputError):
        runtime = runtime if inspectable == model else Runtime(inspectable)
        notices = (f"its draw of an action is replaced by the likeliest, {GREEDY}",) if samples and discrete else ()
    baseline, recipe = baseline_of(partial(ProgramNetwork, runtime, stated=output), env, output)
    network = baseline.pure.network
    assert isinstance(network, ProgramNetwork)
    arrays = network.arrays(sliced(baseline.observations, slice(-1, None)), [tensor[-1] for tensor in baseline.memory])
    way: Way | None = None
    fault = ""
    operators = runtime.operators()
    try:
        if AS_SHIPPED.get():
            raise Untranslatable("it is left as it was shipped")
        translation = Translation(runtime, arrays, [*baseline.pure.roles.values(), *network.next_memory])
        operators = translation.operators
        network.program = translation
        way = baseline.fastest(tolerance=translation.tolerance)
    except Untranslatable as error:
        fault = str(error)
    except Exception as error:
        fault = f"translating it into torch raised {brief(error)}"
    if way is None:
        fault = fault or f"in torch its operators ({', '.join(dict.fromkeys(operators))}) give other outputs"
        network.program = runtime
        way = baseline.way
    network.notices += notices
    policy, content = file_policy(
        way, baseline, recipe, operators, files, fault and f"{fault}, and onnxruntime runs it"
    )
    policy.runtime = "onnxruntime"
    policy.description = f"ONNX, from {Path(source).name}" + ("" if fault else ", checked against onnxruntime")
    return policy, content
