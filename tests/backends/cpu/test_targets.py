import pytest
from llvmlite import binding

from netconf.backends.cpu.emit.compiler import emit_module, machine_code
from netconf.backends.cpu.emit.target import SHAPES, Target, instruction_set
from tests.support.plans import SMALL_NET, cpu_stages, training_plan, variants_in

ELF_MACHINE = slice(18, 20)


@pytest.mark.parametrize(
    ("features", "name"),
    [("+sse2,+avx,+avx2,+avx512f", "AVX-512"), ("+sse2,+avx,+avx2,-avx512f", "AVX2"), ("+sse2,-avx", "SSE")],
)
def test_the_widest_instruction_set_is_chosen(features, name):
    assert instruction_set(features) == name


@pytest.mark.parametrize(("name", "registers"), [("AVX-512", 32), ("AVX2", 16), ("NEON", 32), ("SSE", 16)])
def test_tiles_fit_in_the_registers(name, registers):
    assert all((rows + 1) * vectors + 1 <= registers for vectors, rows in enumerate(SHAPES[name][1], 1))


@pytest.mark.parametrize(
    ("name", "triple", "cpu", "machine_number"),
    [("NEON", "aarch64-unknown-linux-gnu", "neoverse-n1", 183), ("SSE", "x86_64-unknown-linux-gnu", "x86-64", 62)],
)
def test_a_training_step_compiles_for_another_machine(name, triple, cpu, machine_number):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(cpu, opt=2)
    except RuntimeError:
        pytest.skip(f"this build of LLVM cannot compile for {triple}")
    target = Target(cpu, "", *SHAPES[name])
    variants = variants_in(cpu_stages(training_plan(SMALL_NET), target))
    assert {variant.emit.__name__ for variant in variants} >= {"multiply", "run_map", "transpose"}
    for variant in variants:
        code = machine_code(emit_module(variant, target.lanes, "kernel"), machine)
        assert int.from_bytes(code[ELF_MACHINE], "little") == machine_number
