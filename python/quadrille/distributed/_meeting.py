"""How the ranks of a new job find each other through PyTorch's store."""

import fcntl
import ipaddress
import json
import os
import secrets
import socket
import struct
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from quadrille.distributed._error import Error

LOOPBACK = "127.0.0.1"
SIOCGIFADDR = 0x8915
# Only the first rank can tell who is missing, so the others wait longer.
GRACE = timedelta(seconds=2)


class Meeting:
    """A store outlives restarts and `destroy_process_group`, so any key may hold an old value.

    Each rank therefore asks the first one, under a random name, for this meeting's random token,
    and all else is stored under that.
    """

    def __init__(
        self, store: dist.Store, members: list[int], position: int, timeout: timedelta
    ) -> None:
        self._store, self._members, self._position = store, members, position
        self._timeout = timeout
        self._token = secrets.token_hex(16)
        self._rounds = 0

    def __call__(self) -> tuple[str, str, Callable[[str], list[str]]]:
        """The job's token, where this rank is to listen, and the way to exchange contacts."""
        chosen = _address_of(os.environ.get("QUADRILLE_INTERFACE", "").strip())
        if self._position > 0:
            self._store.set(f"question/{self._position}", self._token)
            self._token = self._await(f"answer/{self._token}")
        ip = self._find_address()
        token = self._token + os.environ.get("QUADRILLE_TOKEN", "")
        return token, chosen or ip, self.allgather

    def allgather(self, mine: str) -> list[str]:
        self._rounds += 1
        prefix = f"{self._token}/{self._rounds}"
        self._store.set(f"{prefix}/{self._position}", mine)
        if self._position == 0:
            self._store.set(prefix, json.dumps(self._collect(prefix)))
        texts: list[str | None] = json.loads(self._await(prefix))
        if None in texts:
            raise self._absence(texts.index(None))
        return [text for text in texts if text is not None]

    def _collect(self, prefix: str) -> list[str | None]:
        store, began = self._store, time.monotonic()
        texts: list[str | None] = [None] * len(self._members)
        while True:
            for position, text in enumerate(texts):
                if text is not None:
                    continue
                if store.check([f"{prefix}/{position}"]):
                    texts[position] = store.get(f"{prefix}/{position}").decode()
                elif store.check([f"question/{position}"]):
                    asker = store.get(f"question/{position}").decode()
                    store.set(f"answer/{asker}", self._token)
            waited = time.monotonic() - began
            if None not in texts or waited > self._timeout.total_seconds():
                return texts
            time.sleep(min(0.001 + waited / 20, 0.1))

    def _await(self, key: str) -> str:
        try:
            self._store.wait([key], self._timeout + GRACE)
        except dist.DistNetworkError:
            raise
        except RuntimeError as error:
            raise self._absence(0) from error
        return str(self._store.get(key).decode())

    def _absence(self, position: int) -> Error:
        rank, seconds = self._members[position], self._timeout.total_seconds()
        return Error(f"rank {rank}: did not join the job within {seconds:g} s", rank)

    def _find_address(self) -> str:
        """Loopback for a job on one host, and else the address at which the store sees this one."""
        host = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/net"
        )
        if len(set(self.allgather(host))) == 1:
            return LOOPBACK
        store = self._store
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        mine = _route_to(getattr(store, "host", None) or socket.gethostname())
        ips = self.allgather(mine)
        outward = [ip for ip in ips if not ipaddress.ip_address(ip).is_loopback]
        # The store's own host may reach it over loopback.
        return _route_to(outward[0]) if outward and mine not in outward else mine


def _route_to(host: str) -> str:
    """This host's end of a route. Connecting a datagram socket sends nothing."""
    family, kind, _, _, address = min(
        socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    )
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _address_of(interface: str) -> str | None:
    if not interface:
        return None
    try:
        with socket.socket() as probe:
            reply = fcntl.ioctl(
                probe, SIOCGIFADDR, struct.pack("256s", interface.encode())
            )
    except OSError as error:
        message = (
            f"QUADRILLE_INTERFACE: `{interface}` has no IPv4 address: {error.strerror}"
        )
        raise ValueError(message) from None
    return socket.inet_ntoa(reply[20:24])
