"""Run in a new network namespace: hand its listening sockets out, then become the command.

Usage: cfn_network.py CHANNEL PORT COMMAND...
"""

import fcntl
import os
import socket
import struct
import sys

METADATA_ADDRESS = "169.254.169.254"
SIOCGIFFLAGS, SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8913, 0x8914, 0x8916, 1


def main(channel, port, *command):
    with socket.socket() as control:
        _, flags = struct.unpack(
            "16sH22x", fcntl.ioctl(control, SIOCGIFFLAGS, b"lo".ljust(40, b"\0"))
        )
        assert not flags & IFF_UP, "loopback is up, so this network namespace is not a new one"
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        address = socket.inet_aton(METADATA_ADDRESS)
        alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, address)
        fcntl.ioctl(control, SIOCSIFADDR, alias)
    listeners = list(map(socket.create_server, [(METADATA_ADDRESS, 80), ("127.0.0.1", int(port))]))
    with socket.socket(socket.AF_UNIX) as outside:
        outside.connect(channel)
        socket.send_fds(outside, [b"."], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
