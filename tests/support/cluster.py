"""A real Apache Kafka cluster on loopback, whose nodes a test can kill, stop and start again."""

import base64
import re
import shutil
import socket
import struct
import subprocess
import time
import uuid
from contextlib import suppress

from rollbook.infra.local_kafka import free_port
from rollbook.infra.local_kafka.jars import find_jars, find_java, java_environment, missing_requirement
from rollbook.infra.local_kafka.settings import BROKER_DEFAULTS, LOG4J
from tests.support.needs import unavailable

_HOST = "127.0.0.1"
_TIMEOUT_S = 180
_JAVA_OPTIONS = [
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
]


class KafkaCluster:
    """Nodes 1 to `size`, each a broker and a controller. `with` starts them all, and kills them at its end.

    `listeners` gives every node more listeners, as {name: protocol}, at `address(node, name)`. `advertised` has one of
    them name other ports, as {name: [a port for each node]}, so that proxies can stand between one client and the rest.
    """

    def __init__(self, folder, size=3, *, listeners=None, advertised=None, settings=None, format_arguments=()):
        if missing := missing_requirement():
            unavailable(missing)
        self.folder = folder
        self.nodes = list(range(1, size + 1))
        self._advertised = advertised or {}
        self._protocols = {
            **dict.fromkeys(["PLAINTEXT", "CONTROLLER", *self._advertised], "PLAINTEXT"),
            **(listeners or {}),
        }
        self._settings = settings or {}
        self._format_arguments = format_arguments
        self._processes = {}
        self._ports = {}
        taken = {port for ports in self._advertised.values() for port in ports}
        for place in [(node, name) for node in self.nodes for name in self._protocols]:
            while (port := free_port()) in taken:
                pass
            taken.add(port)
            self._ports[place] = port
        self.bootstrap = ",".join(map(self.address, self.nodes))

    def __enter__(self):
        try:
            self._format()
            self.start(*self.nodes)
        except BaseException:
            self.kill(*self.nodes)
            raise
        return self

    def __exit__(self, *error):
        self.kill(*self.nodes)

    def port(self, node, listener="PLAINTEXT"):
        return self._ports[node, listener]

    def address(self, node, listener="PLAINTEXT"):
        return f"{_HOST}:{self.port(node, listener)}"

    def running(self):
        return [node for node, process in self._processes.items() if process.poll() is None]

    def pid(self, node):
        return self._processes[node].pid

    def start(self, *nodes):
        """Returns when they serve clients, and every running node is in sync again."""
        for node in nodes:
            with suppress(FileNotFoundError):
                (self._home(node) / "broker.log").replace(self._home(node) / "broker.previous.log")
            self._processes[node] = self._java(node, "kafka.Kafka", "server.properties")
        for node in nodes:
            self._wait(f"node {node} to start", lambda node=node: self._has_started(node))
        self.group_coordinator("ready")  # asking makes the internal topics
        self.transaction_coordinator("ready")
        self.wait_in_sync()

    def kill(self, *nodes):
        """As kill -9."""
        for process in [self._processes[node] for node in nodes if node in self._processes]:
            process.kill()
            process.wait()

    def stop(self, node):
        """As SIGTERM: the node hands its partitions over first."""
        self._processes[node].terminate()
        self._processes[node].wait(_TIMEOUT_S)

    def group_coordinator(self, group):
        """The node that coordinates a group, by its whole name: `PREFIX.engine`."""
        return self._wait(f"a coordinator of {group}", lambda: self._coordinator(group, 0))

    def transaction_coordinator(self, transactional_id):
        """The node that coordinates a claim: `PREFIX.engine.0`."""
        return self._wait(f"a coordinator of {transactional_id}", lambda: self._coordinator(transactional_id, 1))

    def leader(self, topic, partition=0):
        def find():
            leader, _, _ = self._partitions(self.running()[0])[topic, partition]
            return leader in self.running() and leader

        return self._wait(f"a leader of {topic}", find)

    def wait_in_sync(self):
        """Until each running node has caught up. Only then can another be lost without an outage."""

        def in_sync():
            running = set(self.running())
            places = [place for node in running for place in self._partitions(node).values()]
            return all(leader in running and replicas & running <= synced for leader, replicas, synced in places)

        self._wait("replicas to catch up", in_sync)

    def limit_reading(self, user, bytes_a_second):
        entity = struct.pack(">ii", 1, 1) + _text("user") + _text(user)
        change = struct.pack(">i", 1) + _text("consumer_byte_rate") + struct.pack(">d?", bytes_a_second, False)
        reply = self._ask(self.running()[0], 49, 0, entity + change + bytes(1))  # AlterClientQuotas
        _, _, error = reply.number("i"), reply.number("i"), reply.number("h")
        assert not error, reply.text()

    def _home(self, node):
        return self.folder / f"node-{node}"

    def _properties(self, node):
        replicas = min(3, len(self.nodes))
        advertised = {name: self.address(node, name) for name in self._protocols if name != "CONTROLLER"}
        advertised |= {name: f"{_HOST}:{ports[node - 1]}" for name, ports in self._advertised.items()}
        return {
            **BROKER_DEFAULTS,
            "node.id": node,
            "listeners": ",".join(f"{name}://{self.address(node, name)}" for name in self._protocols),
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.quorum.voters": ",".join(f"{each}@{self.address(each, 'CONTROLLER')}" for each in self.nodes),
            "log.dirs": "data",
            "controlled.shutdown.enable": str(len(self.nodes) > 1).lower(),
            "offsets.topic.num.partitions": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.num.partitions": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": min(2, replicas),
            "min.insync.replicas": min(2, replicas),
            "num.network.threads": 1,
            "num.io.threads": 2,
            "log.index.size.max.bytes": 2**20,  # after kill -9, each is read whole
            **self._settings,
        }

    def _format(self):
        for node in self.nodes:
            self._home(node).mkdir(parents=True)
            lines = [f"{key}={value}\n" for key, value in self._properties(node).items()]
            (self._home(node) / "server.properties").write_text("".join(lines))
            (self._home(node) / "log4j2.properties").write_text(LOG4J)
        arguments = ["format", f"--cluster-id={_new_id()}", "--config=server.properties", *self._format_arguments]
        if self._java(1, "kafka.tools.StorageTool", *arguments).wait(_TIMEOUT_S):
            raise RuntimeError(f"Kafka could not format its storage:\n{self._log(1)}")
        for node in self.nodes[1:]:  # a copy spares a JVM
            meta = shutil.copytree(self._home(1) / "data", self._home(node) / "data") / "meta.properties"
            text = re.sub(r"node\.id=.*", f"node.id={node}", meta.read_text())
            meta.write_text(re.sub(r"directory\.id=.*", f"directory.id={_new_id()}", text))

    def _java(self, node, *arguments):
        command = [find_java(), *_JAVA_OPTIONS, "-cp", find_jars() / "*", *arguments]
        with (self._home(node) / "broker.log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self._home(node), env=java_environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _log(self, node):
        return (self._home(node) / "broker.log").read_text(errors="replace")

    def _has_started(self, node):
        if node not in self.running():
            raise RuntimeError(f"Kafka's node {node} exited while starting:\n{self._log(node)[-4000:]}")
        return "Kafka Server started" in self._log(node)

    def _wait(self, what, find):
        deadline = time.monotonic() + _TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(OSError, struct.error):
                if found := find():
                    return found
            time.sleep(0.1)
        raise TimeoutError(f"waited in vain for {what}; the logs are under {self.folder}")

    # The protocol is spoken by hand, so that these work with or without a running event loop.

    def _ask(self, node, key, version, body):
        request = struct.pack(">hhih", key, version, 0, 0) + body
        with socket.create_connection((_HOST, self.port(node)), timeout=5) as link, link.makefile("rb") as replies:
            link.sendall(struct.pack(">i", len(request)) + request)
            (size,) = struct.unpack(">i", replies.read(4))
            return _Reply(replies.read(size)[4:])

    def _coordinator(self, name, kind):
        reply = self._ask(self.running()[0], 10, 1, _text(name) + bytes([kind]))
        _, error, _, node = reply.number("i"), reply.number("h"), reply.text(), reply.number("i")
        return not error and node in self.running() and node

    def _partitions(self, node):
        """{(topic, number): (leader, replicas, replicas in sync)}, as this node sees them."""
        reply, found = self._ask(node, 3, 1, struct.pack(">i", -1)), {}
        for _ in range(reply.number("i")):
            reply.number("i"), reply.text(), reply.number("i"), reply.text()  # a broker
        reply.number("i")
        for _ in range(reply.number("i")):
            _, topic, _ = reply.number("h"), reply.text(), reply.number("b")
            for _ in range(reply.number("i")):
                _, number, leader = reply.number("h"), reply.number("i"), reply.number("i")
                found[topic, number] = (leader, reply.nodes(), reply.nodes())
        return found


class _Reply:
    def __init__(self, data):
        self._data, self._at = data, 0

    def number(self, code):
        (value,) = struct.unpack_from(f">{code}", self._data, self._at)
        self._at += struct.calcsize(code)
        return value

    def text(self):
        size = max(0, self.number("h"))
        self._at += size
        return self._data[self._at - size : self._at].decode()

    def nodes(self):
        return {self.number("i") for _ in range(self.number("i"))}


def _text(text):
    return struct.pack(">h", len(text)) + text.encode()


def _new_id():
    return "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")[1:]  # never a leading dash
