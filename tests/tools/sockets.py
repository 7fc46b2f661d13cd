"""For landlock_sockets.bats: `host SCENE [OPTION...]` starts servers, and the scene in a step."""
import errno
import multiprocessing
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOL_SOCKET

PORT = int(os.environ.get("PORT", 0))
HOST = ("127.0.0.1", PORT)
MSG_FASTOPEN, TCP_FASTOPEN_CONNECT = 0x20000000, 30
SO_DETACH_FILTER = 27
RTM_GETLINK, RTM_GETADDR, RTM_GETROUTE, NLM_F_REQUEST_DUMP = 18, 22, 26, 0x301


def outcome(action):
    try:
        result = action()
        return result if isinstance(result, str) else "ok"
    except OSError as error:
        return "ENOTSUP" if error.errno == errno.EOPNOTSUPP else errno.errorcode[error.errno]


def serve(family, address, word, shares_port=False):
    def answer():
        while True:
            with server.accept()[0] as client:
                outcome(lambda: client.sendall(word))

    server = socket.socket(family)
    if shares_port:
        server.setsockopt(SOL_SOCKET, socket.SO_REUSEPORT, 1)
    server.bind(address)
    server.listen()
    threading.Thread(target=answer, daemon=True).start()
    return server.getsockname()


def ask(family, address):
    with socket.socket(family) as client:
        client.connect(address)
        return client.recv(99).decode()


def reach():
    places = [(AF_INET, HOST), (AF_UNIX, "host.sock"), (AF_UNIX, f"\0sbx-test-{PORT}")]
    print(*(outcome(lambda: ask(*place)) for place in places))


def datagram():
    socket.socket(AF_INET, SOCK_DGRAM).sendto(b"x", HOST)


def bypass():
    def share_port():
        with socket.socket() as rival:
            rival.setsockopt(SOL_SOCKET, socket.SO_REUSEPORT, 1)
            return str(rival.getsockopt(SOL_SOCKET, socket.SO_REUSEPORT))

    pair = socket.socketpair(AF_UNIX, SOCK_DGRAM)
    print(*map(outcome, [
        datagram,
        lambda: socket.socket(AF_INET, SOCK_DGRAM).sendmsg([b"x"], [], 0, HOST),
        lambda: socket.socket(AF_UNIX, SOCK_DGRAM),
        lambda: pair[0].sendmsg([b"x"], [], 0, "host.dgram"),
        lambda: socket.socket().sendto(b"x", MSG_FASTOPEN, HOST),
        lambda: socket.socket().setsockopt(socket.IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1),
        share_port,
        lambda: socket.socket().setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, b""),
    ]), flush=True)
    assert pair[1].recv(9) == b"x"


def own():
    for address in "127.0.0.1", "0.0.0.0":
        name = serve(AF_INET, (address, 0), b"own")
        assert name[0] == address and ask(AF_INET, name) == "own"
    for name in "own.sock", "/tmp/own.sock", os.environ["TMPDIR"] + "/other.sock", b"\0own":
        assert serve(AF_UNIX, name, b"own") == name and ask(AF_UNIX, name) == "own"
    for port in 80, PORT:
        with socket.create_server(("", port)) as server:
            client = socket.create_connection(("127.0.0.1", port))
            assert server.accept()[0].getsockname() == client.getpeername() == ("127.0.0.1", port)
            assert outcome(lambda: socket.socket().bind(("127.0.0.1", port))) == "EADDRINUSE"
    with socket.socket() as unbound:
        unbound.listen()
        assert unbound.getsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\0"
        socket.create_connection(("127.0.0.1", unbound.getsockname()[1])).close()
    child = multiprocessing.get_context("forkserver").Process(target=os.getpid)
    child.start()
    child.join()
    assert child.exitcode == 0 and (1, "lo") in socket.if_nameindex()
    records = os.environ["TMPDIR"] + "/../../sockets"
    assert outcome(lambda: os.symlink("1", records + "/forged")) != "ok"
    print("ok")


def netlink():
    """Whether the lists of links, addresses and routes can be read."""
    for request in RTM_GETLINK, RTM_GETADDR, RTM_GETROUTE:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
            kernel.bind((0, 0))
            kernel.send(struct.pack("IHHII16x", 32, request, NLM_F_REQUEST_DUMP, 1, 0))
            print("whole" if len(kernel.recv(65536)) > 16 else "cut")


def closing():
    for family, name in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "\0again"):
        for listens in False, True, False:
            with socket.socket(family) as server:
                server.bind(name)
                name = server.getsockname()
                if listens:
                    server.listen()
        assert outcome(lambda: ask(family, name)) == "ECONNREFUSED"
    for _ in range(600):
        socket.socket().close()
    print("ok")


def backlog():
    for family, name in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "full.sock"):
        server, first, second = (socket.socket(family) for _ in range(3))
        server.bind(name)
        server.listen(0)
        first.connect(server.getsockname())
        waiter = threading.Thread(target=second.connect, args=[server.getsockname()])
        waiter.start()
        time.sleep(0.1)
        assert os.listdir(".") and waiter.is_alive()
        server.accept()
        waiter.join()
        assert second.getpeername() == server.getsockname()
    print("ok")


BOX_PLACES = (AF_INET, ("127.0.0.1", 3000)), (AF_UNIX, "box.sock"), (AF_UNIX, "\0box")


def box_servers():
    for place in BOX_PLACES:
        serve(*place, b"box")
    open("serving", "w").close()
    time.sleep(30)


def box_clients():
    print(*(outcome(lambda: ask(*place)) for place in BOX_PLACES))


def stranger():
    print(ask(AF_INET, HOST), flush=True)
    open("connected", "w").close()
    sys.stdin.read()


def credentials():
    """Who a server of the step's, and the other end of a pair, take it for."""
    server, client = socket.socket(AF_UNIX), socket.socket(AF_UNIX)
    server.bind("who.sock")
    server.listen()
    client.connect("who.sock")
    for end in server.accept()[0], socket.socketpair(AF_UNIX, SOCK_DGRAM)[0]:
        print(*struct.unpack("3i", end.getsockopt(SOL_SOCKET, socket.SO_PEERCRED, 12))[1:])


def receiver():
    """Tells its UDP port, and once its input has ended, whether anything has come there."""
    own = socket.socket(AF_INET, SOCK_DGRAM)
    outcome(lambda: own.setsockopt(SOL_SOCKET, SO_DETACH_FILTER, 0))
    own.bind(("127.0.0.1", 0))
    print(own.getsockname()[1], flush=True)
    sys.stdin.read()
    print(outcome(lambda: own.recv(9, socket.MSG_DONTWAIT).decode()))


def send_to_receiver(*prefix):
    step = subprocess.Popen([*prefix, sys.executable, __file__, "receiver"], text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    place = "127.0.0.1", int(step.stdout.readline())
    socket.socket(AF_INET, SOCK_DGRAM).sendto(b"received", place)
    print(step.communicate()[0], end="")


def inherit(kind, *command):
    """Runs a command with that kind of socket as its input."""
    given = (socket.socket(AF_INET, SOCK_DGRAM) if kind == "udp"
             else socket.socketpair(AF_UNIX, getattr(socket, kind))[0])
    sys.exit(subprocess.call(command, stdin=given))


def ports_of(process):
    """Those on which a process listens."""
    folder = f"/proc/{process}/fd"
    links = {outcome(lambda: os.readlink(f"{folder}/{fd}")) for fd in os.listdir(folder)}
    rows = [line.split() for line in open("/proc/net/tcp")]
    return [int(r[1][-4:], 16) for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in links]


def host(scene, *options):
    place = serve(AF_INET, ("127.0.0.1", 0), b"host", shares_port=True)
    serve(AF_UNIX, f"\0sbx-test-{place[1]}", b"host")
    for name in "host.sock", "host.dgram":
        outcome(lambda: os.unlink(name))
    serve(AF_UNIX, "host.sock", b"host")
    boxes = socket.socket(AF_INET, SOCK_DGRAM), socket.socket(AF_UNIX, SOCK_DGRAM)
    boxes[0].bind(place)
    boxes[1].bind("host.dgram")
    limit = ["prlimit", "--nofile=400"] if scene == "closing" else []
    prefix = [*limit, "sbx", "-e", "PORT", *(option.format(port=place[1]) for option in options)]
    step = subprocess.Popen(
        [*([] if "outside" in options else prefix), sys.executable, "sockets.py", scene],
        env={**os.environ, "PORT": str(place[1])}, stdin=subprocess.PIPE)
    if scene == "stranger":
        while not os.path.exists("connected") and step.poll() is None:
            time.sleep(0.01)
        for port in ports_of(step.pid):
            print("stranger:", outcome(lambda: ask(AF_INET, ("127.0.0.1", port))))
    step.communicate()
    if scene in ("bypass", "datagram"):
        print("arrived" if select.select(boxes, [], [], 0)[0] else "nothing arrived")
    sys.exit(step.returncode)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
