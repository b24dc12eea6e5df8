"""From a kernel's variant to the address of its machine code, through the user's cache."""

import functools
import logging
from pathlib import Path

import llvmlite
from llvmlite import binding, ir

from netconf.backends.cache import cache_folder, cached, digest
from netconf.backends.cpu.emit.builder import define
from netconf.backends.cpu.emit.kernel import Variant
from netconf.backends.cpu.emit.target import Instructions, Target
from netconf.backends.cpu.emit.values import ELEMENTS, F32, I64, POINTER
from netconf.locks import Lock

_lock = Lock()


@functools.cache
def announce_compiling() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this CPU; later runs will find them in the cache.")


@functools.cache
def code_folder(target: Instructions) -> Path:
    """Where code for `target` is cached. Any edit to the CPU back end gives a new folder."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return cache_folder() / f"cpu-{digest(target, llvmlite.__version__, sources)}"


def emit_module(variant: Variant, lanes: int, name: str) -> ir.Module:
    """A module whose function `name(arguments, task)` unpacks 8-byte arguments and runs one task."""
    module = ir.Module()
    types = [{"float": F32, "index": I64}.get(kind, POINTER) for kind in variant.signature]
    body = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, *types]), "body")
    for parameter, kind in zip(body.args[1:], variant.signature):
        if kind.startswith("own"):
            parameter.add_attribute("noalias")
    elements = [I64, *(ELEMENTS.get(kind.partition(" ")[2]) for kind in variant.signature)]
    define(body, elements, lanes, functools.partial(variant.emit, **dict(variant.options)))

    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, I64]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    slots = (builder.gep(entry.args[0], [I64(i)], source_etype=I64) for i in range(len(types)))
    builder.call(body, [entry.args[1], *(builder.load(slot, typ=kind) for slot, kind in zip(slots, types))])
    builder.ret_void()
    return module


def machine_code(module: ir.Module, machine: binding.TargetMachine) -> bytes:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False  # done by hand
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


class Compiler:
    def __init__(self, target: Instructions) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self._target = target
        self._machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            target.cpu, target.features, opt=2, jit=True
        )
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), self._machine)
        self._addresses: dict[Variant, int] = {}

    def _load(self, variant: Variant) -> int:
        name = f"{variant.emit.__name__}_{digest(variant.emit.__module__, *variant[1:])}"

        def compile_now() -> bytes:
            announce_compiling()
            return machine_code(emit_module(variant, self._target.lanes, name), self._machine)

        code = cached(code_folder(self._target) / f"{name}.o", compile_now)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return self._engine.get_function_address(name)

    def address(self, variant: Variant) -> int:
        if (address := self._addresses.get(variant)) is None:
            address = self._addresses[variant] = self._load(variant)
        return address


_compiler_for = functools.cache(Compiler)


def address_of(variant: Variant, target: Target) -> int:
    with _lock:
        return _compiler_for(target.instructions).address(variant)
