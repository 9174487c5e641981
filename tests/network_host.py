"""Runs inside a host's new namespaces: makes its one link, hands that over, and starts a command.

python network_host.py SOCKET ADDRESS HIDDEN COMMAND...
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

LINK = "wire"
LARGEST_PACKET = 65_000  # so that a relay in Python keeps up

# From linux/if_tun.h.
TUNSETIFF = 0x400454CA
IFF_TUN, IFF_NO_PI = 0x0001, 0x1000


def make_link(address):
    """What the host sends can be read from this descriptor, and what is written there arrives."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", LINK.encode(), IFF_TUN | IFF_NO_PI))
    for line in (
        "link set lo up",
        f"address add {address}/24 dev {LINK}",
        f"link set {LINK} mtu {LARGEST_PACKET} up",
    ):
        subprocess.run(["ip", *line.split()], check=True)
    return device


if __name__ == "__main__":
    descriptor, address, hidden, *command = sys.argv[1:]
    if hidden:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "empty", hidden], check=True)
    with socket.socket(fileno=int(descriptor)) as to_network:
        socket.send_fds(to_network, [b"link"], [make_link(address)])
    os.execvp(command[0], command)
