"""One machine's process: it boots the machine, and is its only link to any network.

Usage: machine.py NAME SEED PORT...

Each PORT of the machine's loopback leads to the same port of this computer's, and so does each
that the user data names. A free port of this computer, noted in SEED/port, leads to its port 80.
"""

import contextlib
import ctypes
import functools
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLONE_NEWNET = 0x40000000
NAMESPACES = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child"]


def main(name: str, directory: str, *cloud_ports: str) -> int:
    seed = Path(directory)
    user_data = (seed / "user-data").read_text()
    # A network namespace belongs to a thread, and to the sockets and children that it makes.
    inside = ThreadPoolExecutor(1, initializer=leave_network)
    for port in map(int, {*cloud_ports, *re.findall(r"//127\.0\.0\.1:(\d+)", user_data)}):
        listener = inside.submit(socket.create_server, ("127.0.0.1", port)).result()
        in_background(relay, listener, port, socket.socket)
    site = socket.create_server(("127.0.0.1", 0))
    in_background(relay, site, 80, lambda: inside.submit(socket.socket).result())
    files = re.findall(r"file://(/[^'\"\n]+)", user_data)
    command = [*NAMESPACES, str(Path(__file__).with_name("boot")), name, directory, *files]
    machine = inside.submit(functools.partial(subprocess.Popen, command, stdin=subprocess.PIPE))
    first_process = machine.result()
    (seed / "port").write_text(str(site.getsockname()[1]))
    return first_process.wait()


def leave_network() -> None:
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        raise PermissionError("cannot make a network namespace")
    subprocess.run(["/bin/ip", "link", "set", "lo", "up"], check=True)


def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def relay(listener: socket.socket, port: int, new_socket: Callable[[], socket.socket]) -> None:
    while True:
        in_background(join, listener.accept()[0], new_socket(), port)


def join(client: socket.socket, server: socket.socket, port: int) -> None:
    with client, server, contextlib.suppress(OSError):
        server.connect(("127.0.0.1", port))
        request = in_background(copy, client, server)
        copy(server, client)
        request.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
