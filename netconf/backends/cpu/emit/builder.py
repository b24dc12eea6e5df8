"""Control flow inside a kernel. A plain Python loop unrolls as the kernel is made; `range` here loops as it runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from llvmlite import ir

from netconf.backends.cpu.emit.values import F32, I32, I64, POINTER, Pointer, Value


class Variable:
    """A value that a loop carries. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder, self._type = initial.builder, initial.ir.type
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot, typ=self._type))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.ir, self._slot)


class Builder:
    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self._builder, self.lanes = builder, lanes

    def constant(self, number: float, element: ir.Type = I64) -> Value:
        return Value(self._builder, element(float(number) if element == F32 else number))

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def zeros(self) -> Value:
        return self.constant(0, F32).spread(self.lanes)

    def array(self, size: int, element: ir.Type = F32) -> Pointer:
        """Memory on the stack."""
        with self._builder.goto_entry_block():
            memory = self._builder.alloca(element, size)
        memory.align, memory.type = 64, POINTER
        return Pointer(self._builder, memory, element)

    def lane_numbers(self) -> Value:
        return Value(self._builder, ir.VectorType(I32, self.lanes)(list(range(self.lanes))))

    def first_lanes(self, count: Value | int) -> Value:
        return self.lane_numbers() < count

    def apart(self, emit: Callable[..., None], *arguments: Value | Pointer) -> None:
        """Calls `emit(builder, *arguments)` as a function of its own, whose values take no registers here."""
        module = self._builder.module
        kind = ir.FunctionType(ir.VoidType(), [each.ir.type for each in arguments])
        function = ir.Function(module, kind, module.get_unique_name("part"))
        function.attributes.add("noinline")
        for parameter, argument in zip(function.args, arguments):
            if "noalias" in getattr(argument.ir, "attributes", ()):
                parameter.add_attribute("noalias")
        define(function, [each.element for each in arguments], self.lanes, emit)
        self._builder.call(function, [each.ir for each in arguments])

    def when(self, condition: Value) -> AbstractContextManager:
        return self._builder.if_then(condition.ir)

    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Use in a `for` statement, whose body Python runs once to emit the loop's."""
        return self._loop(start, step, lambda i: i < stop, rolled=isinstance(stop, Value))

    def while_(self, condition: Callable[[], Value]) -> Iterator[Value]:
        """Likewise, and counts the turns."""
        return self._loop(0, 1, lambda _: condition(), rolled=True)

    def _loop(
        self, start: Value | int, step: Value | int, goes_on: Callable[[Value], Value], rolled: bool
    ) -> Iterator[Value]:
        builder, counter = self._builder, Variable(self.index(start))
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        i = counter.value
        builder.cbranch(goes_on(i).ir, body, after)
        builder.position_at_end(body)
        yield i
        counter.value = i.like(builder.add(i.ir, self.index(step).ir, flags=["nsw"]))
        back = builder.branch(test)
        if rolled:
            self._keep_rolled(back)
        builder.position_at_end(after)

    def _keep_rolled(self, branch: ir.Instruction) -> None:
        """Left alone, LLVM unrolls narrow tiles and then spills them."""
        module = self._builder.module
        loop = module.add_metadata([branch.parent.name, module.add_metadata(["llvm.loop.unroll.disable"])])
        loop.operands = (loop, loop.operands[1])  # a loop's metadata names itself first
        branch.set_metadata("llvm.loop", loop)


def define(function: ir.Function, elements: Sequence[ir.Type], lanes: int, emit: Callable[..., None]) -> None:
    """Gives `function` the body that `emit(builder, *parameters)` emits. `elements` is what any pointers point at."""
    function.linkage = "internal"
    builder, start = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(start)  # the entry block is kept for variables
    builder.position_at_end(start)
    parameters = [
        Pointer(builder, each, element) if each.type == POINTER else Value(builder, each)
        for each, element in zip(function.args, elements)
    ]
    emit(Builder(builder, lanes), *parameters)
    builder.ret_void()
