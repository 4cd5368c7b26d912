"""The scores of 64 items as one value that compiled code keeps in vector registers.

LLVM maps these operations to whatever vector instructions the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 64
_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_TYPE = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _broadcast(builder: Any, number: Any) -> Any:
    one = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _VECTOR(None))


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, scores: Any) -> Any:
    """The first 64 numbers of an int32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(scores)(context, builder, arguments[0]).data
        return builder.load(builder.bitcast(data, _VECTOR.as_pointer()), align=4)

    return _TYPE(scores), generate


@intrinsic  # type: ignore[untyped-decorator]
def add(_: Any, scores: Any, bits: Any, amount: Any) -> Any:
    """The scores, with `amount` added to those whose bit is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scores, bits, amount = arguments
        raised = builder.add(scores, _broadcast(builder, amount))
        return builder.select(builder.bitcast(bits, _MASK), raised, scores)

    return _TYPE(_TYPE, types.uint64, types.int32), generate


def _counter(comparison: str) -> Callable[[Any, Any], int]:
    def count(_: Any, scores: Any, mark: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            found = builder.icmp_signed(comparison, arguments[0], _broadcast(builder, arguments[1]))
            return builder.ctpop(builder.bitcast(found, ir.IntType(LANES)))

        return types.int64(_TYPE, types.int32), generate

    return intrinsic(count)  # type: ignore[no-any-return]


count_above, count_reaching = _counter(">"), _counter(">=")
