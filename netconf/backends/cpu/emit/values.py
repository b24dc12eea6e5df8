"""Numbers, vectors and pointers inside a kernel. Python's operators on them emit LLVM instructions.

A scalar that meets a vector is spread over its lanes. Indices are 64-bit as scalars and 32-bit in vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir

F32, I1, I8, I32, I64 = ir.FloatType(), ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
POINTER = ir.PointerType()
ELEMENTS = {"float32": F32, "int32": I32, "uint32": I32, "uint8": I8, "int64": I64}


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    module = builder.module
    function = module.globals.get(name) or ir.Function(module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args)


def _suffix(kind: ir.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(on_floats: str, on_integers: str, swap: bool = False) -> Callable[[Value, Number], Value]:
    def apply(self: Value, other: Number) -> Value:
        a, b = self.matched(other)[:: -1 if swap else 1]
        if a.element == F32:
            return a.like(getattr(a.builder, on_floats)(a.ir, b.ir, flags=["contract"]))
        return a.like(getattr(a.builder, on_integers)(a.ir, b.ir))

    return apply


class Value:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value
        self.lanes: int = getattr(value.type, "count", 1)
        self.element: ir.Type = value.type.element if self.lanes > 1 else value.type

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "xor")
    __or__ = _arithmetic("", "or_")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")

    def like(self, value: ir.Value) -> Value:
        return Value(self.builder, value)

    def _typed(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if self.lanes > 1 else element

    def spread(self, lanes: int) -> Value:
        if self.lanes >= lanes:
            return self
        scalar = self.to(I32) if self.element == I64 else self
        one = self.builder.insert_element(ir.VectorType(scalar.element, lanes)(ir.Undefined), scalar.ir, I32(0))
        return self.like(self.builder.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None)))

    def matched(self, other: Number) -> tuple[Value, Value]:
        if not isinstance(other, Value):
            other = self.like(self.element(float(other) if self.element == F32 else other))
        return self.spread(other.lanes), other.spread(self.lanes)

    def compare(self, relation: str, other: Number) -> Value:
        a, b = self.matched(other)
        emit = self.builder.fcmp_ordered if a.element == F32 else self.builder.icmp_signed
        return self.like(emit(relation, a.ir, b.ir))

    def __lt__(self, other: Number) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Number) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Number) -> Value:
        return self.compare(">", other)

    def equals(self, other: Number) -> Value:
        return self.compare("==", other)

    def only(self, condition: Value, otherwise: Number) -> Value:
        """This value where `condition` holds."""
        a, b = self.spread(condition.lanes).matched(otherwise)
        return self.like(self.builder.select(condition.ir, a.ir, b.ir))

    def at_least(self, other: Number) -> Value:
        a, b = self.matched(other)
        return b.only(a < b, a)

    def at_most(self, other: Number) -> Value:
        a, b = self.matched(other)
        return b.only(b < a, a)

    def to(self, element: ir.Type) -> Value:
        """Converts the number; truth values and bytes count as unsigned."""
        if element == self.element:
            return self
        unsigned = self.element in (I1, I8)
        if self.element == F32:
            kind = self._typed(element)  # saturating, so that even NaN gives a definite index
            return self.like(
                call(self.builder, f"llvm.fptosi.sat.{_suffix(kind)}.{_suffix(self.ir.type)}", kind, self.ir)
            )
        if element == F32:
            convert = "uitofp" if unsigned else "sitofp"
        else:
            convert = "trunc" if element.width < self.element.width else "zext" if unsigned else "sext"
        return self.like(getattr(self.builder, convert)(self.ir, self._typed(element)))

    def reinterpret(self, element: ir.Type) -> Value:
        return self.like(self.builder.bitcast(self.ir, self._typed(element)))

    def apply(self, intrinsic: str) -> Value:
        return self.like(call(self.builder, f"llvm.{intrinsic}.{_suffix(self.ir.type)}", self.ir.type, self.ir))

    def call(self, *arguments: Value) -> None:
        """Calls the function at this address."""
        kind = ir.FunctionType(ir.VoidType(), [each.ir.type for each in arguments])
        self.builder.call(self.builder.inttoptr(self.ir, kind.as_pointer()), [each.ir for each in arguments])

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """Picks lanes from this vector followed by `other`."""
        return self.like(self.builder.shuffle_vector(self.ir, other.ir, ir.VectorType(I32, len(picks))(list(picks))))

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes into a scalar."""
        total, step = self, self.lanes
        while step := step // 2:
            total = combine(total, total.shuffle(total, [lane ^ step for lane in range(self.lanes)]))
        return self.like(self.builder.extract_element(total.ir, I32(0)))


Number: TypeAlias = Value | float


class Pointer:
    """Counts in elements. Every buffer has a vector's worth of slack after it, so only stores need masks there."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, element: ir.Type) -> None:
        self.builder, self.ir, self.element = builder, address, element

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.ir if isinstance(offset, Value) else I64(offset)
        address = self.builder.gep(self.ir, [index], source_etype=self.element)
        if isinstance(index.type, ir.VectorType):  # a vector of addresses, which `load` and `store` then use
            address.type = ir.VectorType(POINTER, index.type.count)
        return Pointer(self.builder, address, self.element)

    def only(self, condition: Value, otherwise: Pointer) -> Pointer:
        return Pointer(self.builder, self.builder.select(condition.ir, self.ir, otherwise.ir), self.element)

    def __getitem__(self, offset: Value | int) -> Value:
        """An entry of an index table."""
        return (self + offset).load().to(I64)

    def _masked(self, plain: str, scattered: str, kind: ir.Type) -> str:
        if isinstance(self.ir.type, ir.VectorType):
            return f"llvm.masked.{scattered}.{_suffix(kind)}.v{kind.count}p0"
        return f"llvm.masked.{plain}.{_suffix(kind)}.p0"

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        kind = ir.VectorType(self.element, lanes) if lanes > 1 else self.element
        if mask is None:
            return Value(self.builder, self.builder.load(self.ir, align=1, typ=kind))
        name = self._masked("load", "gather", kind)
        return mask.like(call(self.builder, name, kind, self.ir, mask.ir, kind(None)))

    def gather(self, offsets: Value) -> Value:
        """Lane by lane, which beats the gather instructions of most CPUs."""
        vector = ir.VectorType(self.element, offsets.lanes)(ir.Undefined)
        for lane in map(I32, range(offsets.lanes)):
            element = (self + offsets.like(self.builder.extract_element(offsets.ir, lane))).load()
            vector = self.builder.insert_element(vector, element.ir, lane)
        return offsets.like(vector)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.builder.store(value.ir, self.ir, align=1)
        else:
            name = self._masked("store", "scatter", value.ir.type)
            call(self.builder, name, ir.VoidType(), value.ir, self.ir, mask.ir)

    def fetch(self) -> Value:
        """An atomic load, after which all that the writer did before is visible."""
        return Value(self.builder, self.builder.load_atomic(self.ir, "acquire", 8, typ=self.element))

    def fetch_and_add(self, amount: Value) -> Value:
        return amount.like(self.builder.atomic_rmw("add", self.ir, amount.ir, "acq_rel"))

    def pass_to(self, intrinsic: str) -> None:
        call(self.builder, intrinsic, ir.VoidType(), self.ir)

    def prefetch(self) -> None:
        """Any address will do."""
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), self.ir, I32(0), I32(3), I32(1))
