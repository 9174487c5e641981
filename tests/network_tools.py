"""A private network of hosts, each in namespaces of its own, with delay on their links.

A host's only link is a TUN device, and a thread here carries the packets between those. So it needs
neither root nor netem, no host can reach anything else, and the machine's network is not touched.
"""

import os
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import network_host

# With a namespace for process ids, all that a host has started ends with it.
UNSHARE = "unshare --map-root-user --net --mount --pid --mount-proc --kill-child"
DESTINATION = slice(16, 20)  # in the header of an IPv4 packet


@dataclass
class Host:
    address: str
    process: subprocess.Popen
    link: int
    log: Path
    sent: int = 0
    received: int = 0
    is_cut_off: bool = False

    @property
    def traffic(self):
        return self.sent + self.received

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cut_off(self):
        """Its packets are lost from now on, and nobody is told."""
        self.is_cut_off = True


class NoNamespaces(Exception):
    pass


class Network:
    def __init__(self, logs, delay):
        self.logs, self.delay = logs, delay
        self.hosts = {}
        self._links = selectors.DefaultSelector()
        self._is_open = True
        self._relay = threading.Thread(target=self._carry_packets)

    def __enter__(self):
        self._relay.start()
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._relay.join()
        self._links.close()
        for host in self.hosts.values():
            host.kill()
            os.close(host.link)

    def start(self, name, command, hidden="", environment=None):
        """A new host that runs this command. It cannot see into the folder `hidden`."""
        address = f"192.0.2.{len(self.hosts) + 1}"  # a range that is kept for examples
        log = self.logs / f"{name}.log"
        ours, theirs = socket.socketpair()
        setup = [sys.executable, network_host.__file__, str(theirs.fileno()), address, str(hidden)]
        with ours, theirs, log.open("w") as output:
            process = subprocess.Popen(
                [*UNSHARE.split(), *setup, *map(str, command)],
                pass_fds=[theirs.fileno()],
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            theirs.close()
            _, links, _, _ = socket.recv_fds(ours, 16, 1)
        if not links:
            process.wait()
            raise NoNamespaces(log.read_text().strip().splitlines()[-1])
        host = self.hosts[address] = Host(address, process, links[0], log)
        self._links.register(host.link, selectors.EVENT_READ, host)
        return host

    def _carry_packets(self):
        on_the_way = deque()
        while self._is_open:
            pause = on_the_way[0][0] - time.monotonic() if on_the_way else 0.05
            for key, _ in self._links.select(pause):
                packet = os.read(key.fd, network_host.LARGEST_PACKET)
                on_the_way.append((time.monotonic() + self.delay, key.data, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                _, sender, packet = on_the_way.popleft()
                self._deliver(sender, packet)

    def _deliver(self, sender, packet):
        receiver = self.hosts.get(socket.inet_ntoa(packet[DESTINATION]))
        if receiver is None or sender.is_cut_off or receiver.is_cut_off:
            return
        sender.sent += len(packet)
        receiver.received += len(packet)
        with suppress(OSError):  # a link may lose a packet
            os.write(receiver.link, packet)
