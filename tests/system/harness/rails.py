"""Faults and counters for the two rails that scripts/rails creates."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from .process import run
from .sandbox import IN_GUEST, IWARP

DRIVER = "siw" if IWARP else "rxe"


@contextlib.contextmanager
def spare_port(number: int, address: str | None = None) -> Iterator[str]:
    """In the guest, a further RDMA device on the interface spareN, whose cable leads nowhere.
    With an address, such as 198.19.0.1/24, it is up. Yields the device's name."""
    name, device = f"spare{number}", f"{DRIVER}{number}"
    run(f"ip link add {name} type veth peer name far{number}; ip link set far{number} up; "
        + (f"ip address add {address} dev {name}; ip link set {name} up; " if address else "")
        + f"rdma link add {device} type {DRIVER} netdev {name}")
    try:
        yield device
    finally:
        run(f"rdma link delete {device}; ip link delete {name}")


class Rail:
    def __init__(self, number: int) -> None:
        self.number = number
        self.address, self.client_address = f"198.18.{number}.1", f"198.18.{number}.2"
        self.address6 = f"fd00:{number}::1"
        self.links = {"server": f"rail{number}", "client": f"peer{number}"}
        self.devices = {"server": f"{DRIVER}{number}", "client": f"{DRIVER}{number}c"}
        self._filtered = False
        self._shaped = False
        self._removed: set[str] = set()

    def _filter(self, rules: str) -> None:
        table = f"table inet rail{self.number}"
        links = ", ".join(self.links.values())
        chain = f"type filter hook input priority 0; iifname != {{ {links} }} accept; {rules};"
        run(["nft", "-f", "-"],
            input=f"{table}\ndelete {table}\n{table} {{\nchain input {{ {chain} }}\n}}\n")
        self._filtered = True

    def cut(self, towards: str | None = None) -> None:
        """Drop every packet, or those towards the "server" or the "client", and tell nobody."""
        self._filter(f"iifname {self.links[towards]} drop" if towards else "drop")

    def reset(self) -> None:
        """Fail loudly: answer TCP with resets and, in the guest, remove the server's device."""
        self._filter("tcp flags & rst == rst accept; meta l4proto tcp reject with tcp reset")
        if IN_GUEST:
            self.remove_device("server")

    def remove_device(self, side: str) -> None:
        """Remove the RDMA device of the "server" or the "client"."""
        if side not in self._removed:
            self._removed.add(side)
            run(["rdma", "link", "delete", self.devices[side]])

    def delay(self, milliseconds: float) -> None:
        """Add to the round trip. Needs netem, which the guest has."""
        self._shape(f"netem delay {milliseconds / 2}ms limit 100000")

    def limit(self, megabits: float) -> None:
        """Limit the rate in each direction."""
        self._shape(f"tbf rate {megabits}mbit burst 64k limit 16m")

    def _shape(self, discipline: str) -> None:
        self._each_link(f"qdisc replace dev {{}} root {discipline}")
        self._shaped = True

    def _each_link(self, command: str) -> None:
        run(["tc", "-batch", "-"],
            input="".join(command.format(link) + "\n" for link in self.links.values()))

    def mend(self) -> None:
        """Undo every fault."""
        if self._filtered:
            run(["nft", "delete", "table", "inet", f"rail{self.number}"])
        if self._shaped:
            self._each_link("qdisc delete dev {} root")
        self._filtered = self._shaped = False
        while self._removed:
            side = self._removed.pop()
            run(["rdma", "link", "add", self.devices[side], "type", DRIVER,
                 "netdev", self.links[side]])

    def bytes_to(self, side: str) -> int:
        """Bytes that the cable has carried to the "server" or the "client"."""
        lines = Path("/proc/net/dev").read_text().replace(":", " ").splitlines()
        return next(int(row[1]) for row in map(str.split, lines) if row[0] == self.links[side])

    def rdma_counters(self, side: str) -> dict[str, int]:
        """One device's counters, such as rcvd_pkts, rcvd_rnr_err and send_rnr_err."""
        shown = run(["rdma", "-j", "statistic", "show", "link", f"{self.devices[side]}/1"]).stdout
        return {name: n for name, n in json.loads(shown)[0].items() if isinstance(n, int)}
