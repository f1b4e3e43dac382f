"""The methods that `torch.distributed` calls, from Python and from C++."""

import functools
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from quadrille import _native
from quadrille._registration import NAME
from quadrille.distributed._collectives import Collectives
from quadrille.distributed._group import Group
from quadrille.distributed._meeting import Meeting
from quadrille.distributed._uncompiled import uncompiled
from quadrille.distributed._work import Batch, Finished, take_failure

Tensors = list[Tensor]


@uncompiled
class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """Stands for the group and for its `Backend`, which PyTorch 2.13 has only in C++."""

    supports_splitting = supports_coalescing = supports_shrinking = False
    supports_time_estimate = _supports_time_estimate = False

    def __init__(self, options: Any) -> None:
        rank, size, timeout = options.group_rank, options.group_size, options.timeout
        super().__init__(rank, size)
        self._place, self._store = (rank, size), options.store
        self._coalesced: list[Finished] | None = None
        self._name, self._description = options.group_id, "undefined"
        members = list(options.global_ranks_in_group or range(size))
        name = f"PG {self._name}" if options.global_ranks_in_group else "default_pg"
        if isinstance(world := dist.group.WORLD, ProcessGroup):
            job: _native.Job = world._group.job
            host = job.group(name, members, timeout, None)
        else:
            meeting = Meeting(options.store, members, rank, timeout)
            compare_calls = dist.get_debug_level() == dist.DebugLevel.DETAIL
            job, host = _native.join(
                meeting, name, members, rank, timeout, compare_calls
            )
        self._group: Group = Group(job, host, name, members, rank, timeout)

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Finished:
        tensor = _one(tensors)
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts)
        return self.allreduce_coalesced([tensor], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Finished:
        calls = Collectives(*self._place)
        for tensor in tensors:
            calls.allreduce(tensor, _op(opts))
        return self._launch(calls, tensors, opts)

    def reduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Finished:
        calls = Collectives(*self._place)
        calls.reduce(_one(tensors), _op(opts), _root(opts))
        return self._launch(calls, [_one(tensors)], opts)

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = None) -> Finished:
        calls = Collectives(*self._place)
        calls.broadcast(_one(tensors), _root(opts))
        return self._launch(calls, [_one(tensors)], opts)

    def allgather(
        self, outputs: list[Any], inputs: Tensor | Tensors, opts: Any = None
    ) -> Finished:
        calls, parts = Collectives(*self._place), _parts(outputs)
        calls.allgather(parts, _one(inputs))
        return self._launch(calls, parts, opts)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        for parts, input in zip(zip(*outputs, strict=True), inputs, strict=True):
            calls.allgather(parts, input)
        return self._launch(calls, [part for parts in outputs for part in parts], opts)

    def all_gather_single(
        self, output: Tensor, input: Tensor, opts: Any = None
    ) -> Finished:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        for output, input in zip(outputs, inputs, strict=True):
            calls.allgather_single(output, input)
        return self._launch(calls, outputs, opts)

    def reduce_scatter(
        self, outputs: Tensor | Tensors, inputs: list[Any], opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        calls.reduce_scatter(_one(outputs), _parts(inputs), _op(opts))
        return self._launch(calls, [_one(outputs)], opts)

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: Any = None
    ) -> Finished:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        for output, input in zip(outputs, inputs, strict=True):
            calls.reduce_scatter_single(output, input, _op(opts))
        return self._launch(calls, outputs, opts)

    def gather(
        self, outputs: list[Any], inputs: Tensor | Tensors, opts: Any = None
    ) -> Finished:
        calls, parts = Collectives(*self._place), _parts(outputs)
        calls.gather(parts, _one(inputs), _root(opts))
        return self._launch(calls, parts, opts)

    def gather_single(
        self, output: Tensor | None, input: Tensor, opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        calls.gather_single(output, input, _root(opts))
        return self._launch(calls, [] if output is None else [output], opts)

    def scatter(
        self, outputs: Tensor | Tensors, inputs: list[Any], opts: Any = None
    ) -> Finished:
        calls = Collectives(*self._place)
        calls.scatter(_one(outputs), _parts(inputs), _root(opts))
        return self._launch(calls, [_one(outputs)], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Finished:
        calls = Collectives(*self._place)
        calls.alltoall(outputs, inputs)
        return self._launch(calls, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Finished:
        calls = Collectives(*self._place)
        calls.alltoall_single(output, input, output_rows, input_rows)
        return self._launch(calls, [output], opts)

    def barrier(self, opts: Any = None) -> Finished:
        timeout = getattr(opts, "timeout", timedelta())
        return self._sole_group.barrier(
            _is_async(opts), timeout if timeout > timedelta() else None
        )

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Finished:
        return self._note(self._sole_group.message("send", _one(tensors), peer, tag))

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Finished:
        return self._note(self._sole_group.message("recv", _one(tensors), peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        raise ValueError("quadrille has no receive from any rank: give `src`")

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> Finished:
        works, self._coalesced = self._coalesced or [], None
        return Batch(works)

    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout)

    def shutdown(self) -> None:
        self._group.close()

    def abort(self) -> None:
        self._group.job.abort("aborted a process group")
        take_failure(self._group.job)
        self._group.close()

    # PyTorch would ask the group's `Backend` for what follows.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # While it makes a group, PyTorch 2.16 takes any device to mean that there is a `Backend`.
        is_made = self in dist.distributed_c10d._world.pg_map
        return [torch.device("cpu"), torch.device("cuda")] if is_made else []

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    @functools.cached_property
    def _sole_group(self) -> Group:
        """PyTorch silently drops the other backends of a mix, and says what it was only afterwards."""
        mix = dist.distributed_c10d._world.pg_backend_config.get(self, NAME)
        if {part.rpartition(":")[2] for part in mix.split(",")} != {NAME}:
            raise ValueError(f"{NAME} cannot share a group with another backend: {mix}")
        return self._group

    def _launch(self, calls: Collectives, result: Tensors, opts: Any) -> Finished:
        return self._note(self._sole_group.launch(calls, result, _is_async(opts)))

    def _note(self, work: Finished) -> Finished:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _allreduce_sparse(self, tensor: Tensor, opts: Any) -> Finished:
        """Every rank gets all entries. It is never asynchronous, as their number must come first."""
        if _op(opts).op.name != "SUM":
            raise ValueError("a sparse tensor can only be summed")
        own = tensor.detach().coalesce()
        counts = torch.empty(self._place[1], dtype=torch.int64, device=own.device)
        self.all_gather_single(counts, counts.new_tensor([own._nnz()])).wait()
        gathered = []
        for rows in (own.indices().t(), own.values()):
            parts = [
                rows.new_empty((count, *rows.shape[1:])) for count in counts.tolist()
            ]
            self.allgather(parts, rows).wait()
            gathered.append(torch.cat(parts))
        indices, values = gathered
        total = torch.sparse_coo_tensor(
            indices.t(), values, own.shape, check_invariants=True
        )
        with torch.no_grad():
            return Finished([tensor.copy_(total.coalesce())])


# A group's methods also have short forms, with a tensor for a list and a value for the options.


def _one(tensors: Tensor | Tensors) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"a rank gives this call one tensor, not {len(tensors)}")
    return tensors[0]


def _parts(lists: list[Any]) -> Tensors:
    return lists if not lists or isinstance(lists[0], Tensor) else _one(lists)


def _op(opts: Any) -> Any:
    if isinstance(opts, dist.ReduceOp.RedOpType):
        return dist.ReduceOp(opts)
    if opts is None or isinstance(opts, int):
        return dist.ReduceOp(dist.ReduceOp.SUM)
    return getattr(opts, "reduceOp", opts)


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts) or 0)


def _is_async(opts: Any) -> bool:
    return getattr(opts, "asyncOp", True)
