"""PyTorch's collectives in terms of the executor's."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from quadrille.distributed._operation import TYPES, Operation

OPERATORS = {"SUM": "sum", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "AVG": "avg"}
ON_BOOL = {
    "SUM": "max",
    "MAX": "max",
    "BOR": "max",
    "PRODUCT": "min",
    "MIN": "min",
    "BAND": "min",
}
BITWISE = {
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Collectives(Operation):
    """Each method adds one collective. Bad arguments raise before anything is sent."""

    __slots__ = ("_rank", "_size")

    def __init__(self, rank: int, size: int) -> None:
        super().__init__()
        self._rank, self._size = rank, size

    def allreduce(self, tensor: Tensor, op: Any) -> None:
        data = self.write(tensor, keep=True)
        self._reduce("allreduce", data.numel(), data, data, op)

    def reduce(self, tensor: Tensor, op: Any, root: int) -> None:
        if self._is_root(root):
            data = self.write(tensor, keep=True)
            self._reduce("reduce", data.numel(), data, data, op, root)
        else:
            self._reduce("reduce", tensor.numel(), self.read(tensor), None, op, root)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        data = self.read(tensor) if self._is_root(root) else self.write(tensor)
        self.add("broadcast", data.numel(), data, data, peer=root)

    def allgather(self, outputs: Sequence[Tensor], input: Tensor) -> None:
        form, counts = self._parts(outputs, input)
        self.add("allgather" + form, counts, self.read(input), self.write_all(outputs))

    def allgather_single(self, output: Tensor, input: Tensor) -> None:
        _require_count(output, input.numel() * self._size, "the output")
        self.add("allgather", input.numel(), self.read(input), self.write(output))

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], op: Any) -> None:
        form, counts = self._parts(inputs, output)
        start = sum(input.numel() for input in inputs[: self._rank])
        runs = self.read_all(inputs), self.write(output)
        self._reduce("reduce_scatter" + form, counts, *runs, op, start=start)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, op: Any) -> None:
        count = output.numel()
        _require_count(input, count * self._size, "the input")
        runs = self.read(input), self.write(output)
        self._reduce("reduce_scatter", count, *runs, op, start=count * self._rank)

    def gather(self, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
        run = None
        if self._is_root(root):
            run = self.write_all(self._equal_parts(outputs, input))
        self.add("gather", input.numel(), self.read(input), run, peer=root)

    def gather_single(self, output: Tensor | None, input: Tensor, root: int) -> None:
        run = None
        if self._is_root(root) and output is not None:
            _require_count(output, input.numel() * self._size, "the output")
            run = self.write(output)
        self.add("gather", input.numel(), self.read(input), run, peer=root)

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        run = None
        if self._is_root(root):
            run = self.read_all(self._equal_parts(inputs, output))
        self.add("scatter", output.numel(), run, self.write(output), peer=root)

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        sends, receives = self._counts(inputs), self._counts(outputs)
        self._alltoallv(self.write_all(outputs), self.read_all(inputs), receives, sends)

    def alltoall_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
    ) -> None:
        sends = self._split(input, input_rows)
        receives = self._split(output, output_rows)
        if output_rows or input_rows:
            self._alltoallv(self.write(output), self.read(input), receives, sends)
        else:
            _require_count(output, input.numel(), "the output")
            self.add("alltoall", sends[0], self.read(input), self.write(output))

    def _alltoallv(
        self, output: Tensor, input: Tensor, takes: list[int], sends: list[int]
    ) -> None:
        """Equal counts on this rank say nothing of the others', so this is never the even form."""
        sent, taken = sends[self._rank], takes[self._rank]
        if sent != taken:
            raise ValueError(
                f"this rank sends itself {sent} elements, but expects {taken}"
            )
        self.add("alltoallv", sends + takes, input, output)

    def _reduce(
        self,
        call: str,
        counts: int | list[int],
        input: Tensor,
        output: Tensor | None,
        op: Any,
        root: int = 0,
        start: int = 0,
    ) -> None:
        """`start` is where the output lies in the whole result."""
        name, dtype = op.op.name, input.dtype
        if name == "PREMUL_SUM" and dtype.is_floating_point:
            name, input = "SUM", self.read(input * op.__getstate__()[1])
        operator = (ON_BOOL if dtype is torch.bool else OPERATORS).get(name)
        if dtype.is_complex and name not in ("SUM", "AVG"):
            operator = None
        if dtype in TYPES and operator:
            self.add(call, counts, input, output, operator, root)
        elif dtype in TYPES and name in BITWISE and _is_integral(dtype):
            self._fold(BITWISE[name], input, output, start)
        else:
            raise ValueError(f"{dtype} cannot be reduced with ReduceOp.{name}")

    def _fold(
        self,
        combine: Callable[[Tensor, Tensor], Tensor],
        input: Tensor,
        output: Tensor | None,
        start: int,
    ) -> None:
        """For an operator that the executor lacks: every rank gets all inputs, and combines them."""
        count = input.numel()
        inputs = self.scratch(input, self._size * count)
        self.add("allgather", count, input, inputs)
        if output is not None:
            rows = inputs.view(self._size, count)[:, start : start + output.numel()]
            target = output.view(-1)
            # First, since the output may itself be copied to a tensor that is not contiguous.
            self.after.insert(0, lambda: target.copy_(functools.reduce(combine, rows)))

    def _is_root(self, root: int) -> bool:
        if not 0 <= root < self._size:
            raise ValueError(
                f"root {root} is not one of the group's {self._size} ranks"
            )
        return root == self._rank

    def _counts(self, tensors: Sequence[Tensor]) -> list[int]:
        if len(tensors) != self._size:
            raise ValueError(
                f"a list has {len(tensors)} tensors, but the group {self._size} ranks"
            )
        return [tensor.numel() for tensor in tensors]

    def _parts(
        self, parts: Sequence[Tensor], own: Tensor
    ) -> tuple[str, int | list[int]]:
        """The suffix of the collective's form, and its counts."""
        counts = self._counts(parts)
        _require_count(parts[self._rank], own.numel(), "this rank's tensor in the list")
        return ("", counts[0]) if len(set(counts)) == 1 else ("v", counts)

    def _equal_parts(self, parts: Sequence[Tensor], own: Tensor) -> Sequence[Tensor]:
        self._counts(parts)
        for part in parts:
            _require_count(part, own.numel(), "a tensor in the list")
        return parts

    def _split(self, tensor: Tensor, rows: list[int]) -> list[int]:
        length = len(tensor) if tensor.dim() else 1
        parts = list(rows) or [length // self._size] * self._size
        if len(parts) != self._size or sum(parts) != length or min(parts) < 0:
            how = f"as {parts}" if rows else "evenly"
            raise ValueError(
                f"{length} rows cannot be split {how} among {self._size} ranks"
            )
        return [int(part) * math.prod(tensor.shape[1:]) for part in parts]


def _is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def _require_count(tensor: Tensor, count: int, role: str) -> None:
    if tensor.numel() != count:
        raise ValueError(
            f"{role} has {tensor.numel()} elements, but the call needs {count}"
        )
