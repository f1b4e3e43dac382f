"""Sends and receives.

A communicator makes one call at a time, but PyTorch's messages wait neither for each other nor for
collectives. So each direction between two ranks has a communicator and a thread of its own, from
its first message on. A header before each message carries the tag.
"""

import contextlib
import threading
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from quadrille import _native
from quadrille.distributed._error import Error
from quadrille.distributed._operation import NOTHING, TYPES, Operation, Step
from quadrille.distributed._work import Work
from quadrille.distributed._worker import Worker

TYPE_NAMES = sorted({name for name, _ in TYPES.values()})
# The ranks of a channel's communicators.
SENDER, RECEIVER = 0, 1

Connect = Callable[[int | None], _native.Communicator]


class Header(NamedTuple):
    tag: int
    data_type: int
    elements: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.elements} {TYPE_NAMES[self.data_type]} with tag {self.tag}"


class Message(Work):
    """One end of a message."""

    def __init__(self, call: str, tensor: Tensor, peer: int, tag: int) -> None:
        super().__init__([tensor])
        self._peer = peer
        self.operation = operation = Operation()
        if call == "send":
            self.data = operation.read(tensor)
            operation.add(call, tensor.numel(), self.data, None, peer=RECEIVER)
        else:
            self.data = operation.write(tensor)
            operation.add(call, tensor.numel(), None, self.data, peer=SENDER)
        [self.step] = operation.steps
        assert isinstance(self.step.counts, int)
        data_type = TYPE_NAMES.index(self.step.data_type)
        self.header = Header(tag, data_type, self.step.counts, self.data.nbytes)
        self._ready = None
        if operation.gpu is not None:
            self._ready = torch.cuda.current_stream(tensor.device).record_event()

    def await_tensor(self) -> None:
        """Waits for the work that was on the stream before."""
        if self._ready is not None:
            self._ready.synchronize()

    def source_rank(self) -> int:
        return self._peer

    _source_rank = source_rank


class Channel:
    """The messages from one rank to another, on one device."""

    def __init__(self, name: str, connect: Connect, first: Operation) -> None:
        self._connect, self._device, self._gpu = connect, first.device, first.gpu
        self._worker = Worker(name)
        self._stream = None if first.gpu is None else torch.cuda.Stream(first.device)
        # For headers, and then for the data if that is on a GPU.
        self._comms: list[_native.Communicator] = []

    def close(self, seconds: float | None) -> bool:
        """Returns whether all its messages ended in that time."""
        if not self._worker.close(seconds):
            return False
        while self._comms:
            self._comms.pop().close()
        return True

    def _on_host(self, call: str, peer: int, *words: int) -> list[int]:
        if not self._comms:
            self._comms.append(self._connect(None))
        memory = array("q", words)
        span = memory.buffer_info()[0], len(words) * memory.itemsize
        self._comms[0].run(
            Step(call, len(words), "int64", "sum", peer, None, span), None
        )
        return memory.tolist()

    def _carry(self, step: Step) -> None:
        if self._stream is None:
            return self._comms[0].run(step, None)
        # A kernel that waited for the receiver's program would hold up allocations on this GPU.
        self._on_host("recv" if step.call == "send" else "send", step.peer, 0)
        if len(self._comms) == 1:
            self._comms.append(self._connect(self._gpu))
        return self._comms[1].run(step, self._stream.cuda_stream)


class Outbox(Channel):
    def post(self, message: Message) -> None:
        def send() -> None:
            message.await_tensor()
            self._on_host("send", RECEIVER, *message.header)
            self._carry(message.step)

        message.worker = self._worker
        self._worker.submit(lambda: message.complete(send))


class Inbox(Channel):
    def __init__(
        self,
        name: str,
        connect: Connect,
        first: Operation,
        job: _native.Job,
        sender: int,
    ) -> None:
        super().__init__(name, connect, first)
        self._job, self._sender = job, sender
        self._lock = threading.Lock()
        self._posted: list[Message] = []
        # What had to be taken out of the way to reach a message with another tag.
        self._early: list[tuple[Header, Tensor]] = []

    def post(self, message: Message) -> None:
        with self._lock:
            tags = [header.tag for header, _ in self._early]
            if message.header.tag not in tags:
                message.worker = self._worker
                self._posted.append(message)
                return self._worker.submit(self._serve)
            header, data = self._early.pop(tags.index(message.header.tag))
        return message.complete(lambda: self._deliver(message, header, data))

    def _serve(self) -> None:
        try:
            while self._posted:
                self._receive(Header(*self._on_host("recv", SENDER, 0, 0, 0, 0)))
        except Exception as error:  # noqa: BLE001 - it is raised where the receives are awaited
            reason = f"cannot receive from rank {self._sender}: {error}"
            with self._lock:
                posted, self._posted = self._posted, []
            for message in posted:
                message.complete(lambda: self._fail(reason))

    def _receive(self, header: Header) -> None:
        data = None
        with self._lock:
            message = self._claim(header.tag)
        if message is None:
            with self._on_stream():
                data = torch.empty(header.bytes, dtype=torch.uint8, device=self._device)
            span = data.data_ptr(), header.bytes
            data_type = TYPE_NAMES[header.data_type]
            step = Step(
                "recv", header.elements, data_type, "sum", SENDER, NOTHING, span
            )
            self._carry(step)
            with self._lock:
                if (message := self._claim(header.tag)) is None:
                    return self._early.append((header, data))
        return message.complete(lambda: self._deliver(message, header, data))

    def _claim(self, tag: int) -> Message | None:
        tags = [message.header.tag for message in self._posted]
        return self._posted.pop(tags.index(tag)) if tag in tags else None

    def _deliver(self, message: Message, header: Header, early: Tensor | None) -> None:
        if header != message.header:
            self._fail(
                f"receives {message.header} where rank {self._sender} sends {header}"
            )
        message.await_tensor()
        with self._on_stream():
            if early is None:
                self._carry(message.step)
            elif header.bytes:
                run = message.data.as_strided([message.data.numel()], [1])
                with torch.inference_mode():
                    run.view(torch.uint8).copy_(early)
            message.operation.finish()
        if self._stream is not None:
            self._stream.synchronize()

    def _fail(self, reason: str) -> NoReturn:
        """Raises the job's first failure."""
        self._job.abort(reason)
        self._job.check(is_shown=False)
        raise Error(reason)

    def _on_stream(self) -> Any:
        if self._stream is None:
            return contextlib.nullcontext()
        return torch.cuda.stream(self._stream)
