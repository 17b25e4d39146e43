"""Hosts on one machine: each has a network namespace and a disk of its own, and no way out."""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_CLONE_NEWNET = 0x40000000
SERVICES_ADDRESS = "10.201.0.1"


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {condition}"
        time.sleep(0.2)
    return value


def wait_for_port(port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex((SERVICES_ADDRESS, port)) == 0

    wait_for(is_open)


def kill_tree(process):
    """SIGKILL a process that the test started, with all that descends from it."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Network:
    """The test itself runs in the namespace that holds the bridge and the servers."""

    def __init__(self, folder):
        self.folder, self.processes, self._hosts = folder, [], 1
        self.local = folder / "local"
        """The same path on every host, with other contents on each."""
        self.local.mkdir()
        for command in (
            "link set lo up",
            "link add bridge0 type bridge",
            f"address add {SERVICES_ADDRESS}/24 dev bridge0",
            "link set bridge0 up",
        ):
            subprocess.run(["ip", *command.split()], check=True)

    def start(self, command, log, **options):
        with open(self.folder / log, "a") as stream:
            options = {"stdout": stream, "stderr": stream, **options}
            self.processes.append(subprocess.Popen(list(map(str, command)), **options))
        return self.processes[-1]

    def add_host(self):
        """Its address, and the prefix that runs a command on it."""
        self._hosts += 1
        number, disk = self._hosts, self.folder / f"disk-{self._hosts}"
        disk.mkdir()
        script = f"mount --bind {disk} {self.local} && echo && exec sleep infinity"
        holder = self.start(
            ["unshare", "--net", "--mount", "sh", "-c", script], "hosts.log", stdout=subprocess.PIPE
        )
        assert holder.stdout.readline()
        prefix = ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={self.folder}"]
        address = f"10.201.0.{number}"
        for where, command in (
            ([], f"link add port{number} type veth peer name eth0 netns {holder.pid}"),
            ([], f"link set port{number} master bridge0 up"),
            (prefix, "link set lo up"),
            (prefix, f"address add {address}/24 dev eth0"),
            (prefix, "link set eth0 up"),
        ):
            subprocess.run([*where, "ip", *command.split()], check=True)
        return address, prefix


@contextmanager
def private_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if not shutil.which("ip") or libc.unshare(_CLONE_NEWNET):
            pytest.skip("needs root and iproute2, for network namespaces")
        # Short, for Ray's sockets, and open to PostgreSQL's user.
        folder = Path(tempfile.mkdtemp(prefix="dc"))
        folder.chmod(0o755)
        network = Network(folder)
        try:
            yield network
        finally:
            for process in reversed(network.processes):
                kill_tree(process)
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
            if not os.environ.get("DENSECUE_KEEP_TEST_FILES"):
                shutil.rmtree(folder, ignore_errors=True)
