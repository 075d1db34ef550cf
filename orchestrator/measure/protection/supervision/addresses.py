"""Socket addresses, as the kernel takes them and as people write them."""

import ipaddress
import os
import socket
import struct
from dataclasses import dataclass
from functools import cache

import psutil

Host = ipaddress.IPv4Address | ipaddress.IPv6Address

_AF_NETLINK = 16  # which `socket` names on Linux only


@dataclass(frozen=True)
class Endpoint:
    host: Host
    port: int

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )

    @property
    def is_on_this_machine(self) -> bool:
        return self.host.is_loopback or self.host.is_unspecified or self.host in _own_hosts()

    def reaches(self, bound: "Endpoint") -> bool:
        """Returns whether data sent to this local address may reach a socket bound to `bound`."""
        if self.port != bound.port:
            return False
        if bound.host.is_unspecified:  # one of IPv6 takes IPv4 as well
            return bound.host.version >= self.host.version
        return self.host == bound.host or (self.host.is_unspecified and bound.host.is_loopback)


@dataclass(frozen=True)
class UnixName:
    """The address of a Unix socket: a path, or an abstract name that starts with a zero byte."""

    name: str

    def __str__(self) -> str:
        return f"the socket {self.name.replace(chr(0), '@')}"

    @property
    def is_abstract(self) -> bool:
        return self.name.startswith("\0")


@dataclass(frozen=True)
class OtherFamily:
    number: int

    def __str__(self) -> str:
        return f"an address of family {self.number}"


Address = Endpoint | UnixName | OtherFamily


def host_of(written: str | bytes) -> Host:
    """Parses an IP address. An IPv4 address that is mapped into IPv6 is returned as IPv4."""
    host = ipaddress.ip_address(written.partition("%")[0] if isinstance(written, str) else written)
    return getattr(host, "ipv4_mapped", None) or host


def parse(data: bytes) -> Address | None:
    """Parses the bytes of a `struct sockaddr`.

    Returns None if the address is unspecified, or is a netlink address, which leads to the kernel.
    """
    family = struct.unpack_from("H", data)[0] if len(data) > 2 else socket.AF_UNSPEC
    port = int.from_bytes(data[2:4])
    if family == socket.AF_INET and len(data) >= 8:
        return Endpoint(host_of(data[4:8]), port)
    if family == socket.AF_INET6 and len(data) >= 24:
        return Endpoint(host_of(data[8:24]), port)
    if family == socket.AF_UNIX:
        return UnixName(os.fsdecode(data[2:].partition(b"\0")[0] or data[2:]))
    return None if family in (socket.AF_UNSPEC, _AF_NETLINK) else OtherFamily(family)


@cache
def _own_hosts() -> set[Host]:
    addresses = (each for card in psutil.net_if_addrs().values() for each in card)
    families = (socket.AF_INET, socket.AF_INET6)
    return {host_of(each.address) for each in addresses if each.family in families}
