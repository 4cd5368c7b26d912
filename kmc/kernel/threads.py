"""What the parallel loop needs and numba lacks."""

import operator
from typing import Any

from numba import types
from numba.experimental import structref
from numba.extending import intrinsic


@structref.register
class _ParcelType(types.StructRef):  # type: ignore[misc]
    pass


class Parcel(structref.StructRefProxy):  # type: ignore[misc]
    """A reference to `contents`. It takes nested tuples into a `prange` loop, which cannot."""


structref.define_proxy(Parcel, _ParcelType, ["contents"])


@intrinsic  # type: ignore[untyped-decorator]
def next_ticket(_: Any, counter: Any) -> Any:
    """Atomically add 1 to `counter[0]`, an int64, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(counter)(context, builder, arguments[0])
        return builder.atomic_rmw(
            "add", array.data, context.get_constant(types.int64, 1), "monotonic"
        )

    return types.int64(counter), generate


@intrinsic  # type: ignore[untyped-decorator]
def share_of(_: Any, stacked: Any, worker: Any) -> Any:
    """From a NamedTuple of arrays with a row per worker, the same tuple of one worker's rows."""
    rows = [array.copy(ndim=array.ndim - 1) for array in stacked]
    share = types.BaseTuple.from_types(rows, stacked.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        taken = [
            context.get_function(operator.getitem, row(array, worker))(
                builder, (builder.extract_value(arguments[0], place), arguments[1])
            )
            for place, (array, row) in enumerate(zip(stacked, rows, strict=True))
        ]
        return context.make_tuple(builder, share, taken)

    return share(stacked, worker), generate
