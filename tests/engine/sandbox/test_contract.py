"""What every confining sandbox must do, as a scripted agent finds it."""

import asyncio
import os
import socket
import uuid

import pytest

from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.sandbox.opening import configured_sandbox
from rollbook.engine.sandbox.shell import _Shell
from tests.support.project import PAGES, processes_with, unique_number
from tests.support.scripted import call

pytestmark = pytest.mark.usefixtures("confine")

MIB = 2**20


@pytest.fixture(autouse=True)
def many_turns(project, confine):
    project.configure(agents={"reader": {"tools": ["bash", "read", "write"], "max_turns": 60}})


async def test_the_workspace_holds_pages_up_to_the_timestep_and_keeps_what_is_written(shell, use):
    listing, _, kept, failed = await shell("find . -type f | sort", "cat md/*2.md > out/a", "cat out/a", "exit 3")
    assert listing.split() == ["./md/page_0001.md", "./md/page_0002.md"]
    assert (kept, failed) == (PAGES[1], "[exit status 3]")
    outputs = await use(
        call("write", path="a/b", content="one"),
        call("bash", command="echo -n ' two' >> a/b; echo -n ' three' > a/c; echo -n x >> md/page_0001.md"),
        call("write", path="a/c", content="four"),
        call("read", path="a/b"),
        call("bash", command="cat a/c"),
    )
    assert outputs[1:] == ["", "wrote 4 bytes to a/c", "one two", "four"]
    assert await shell("cat md/page_0001.md") == [PAGES[0]]


@pytest.mark.parametrize(
    "commands",
    [
        {
            "echo 'it'\"'\"'s' \"$((1 + 1))\" ü\\\n!": "it's 2 ü!\n",
            "echo a > /dev/stdout; echo b > /dev/stderr": "a\nb\n",
            "cat; echo no input": "no input\n",
            "printf 'a\\0b'": "a\0b",
            "cd md; export A=1; exit": "",
            "echo $PWD $A": "/workspace\n",
            "": "",
            "kill -INT $$; echo ignored": "[exit status 130]",
            "yes | head -1": "y\n",
            "cat /bin/cat > /tmp/cat; chmod +x /tmp/cat; echo ran | /tmp/cat": "ran\n",
        },
        {
            "kill -9 -1; exit 4": "[exit status 137]",
            "for signal in $(seq 64); do kill -$signal 1; done 2> /dev/null; echo sent": "sent\n",
            "trap 'kill 0' EXIT; sleep 99 & echo result": "result\n\n[exit status 143]",
            "dd if=/dev/null oflag=nonblock status=none": "",
            "grep flags /proc/$$/fdinfo/1 | grep -c '4...$'; true": "0\n",
            "echo alive": "alive\n",
        },
    ],
    ids=["ordinary", "signals"],
)
async def test_commands_behave_as_in_any_shell_and_cannot_end_the_room(shell, commands):
    assert await shell(*commands) == list(commands.values())


async def test_no_ordinary_way_out_gets_anything(project, use, monkeypatch, tmp_path):
    marker = f"marker{uuid.uuid4().hex}"
    monkeypatch.setenv("A_SECRET", marker)
    monkeypatch.setenv("http_proxy", f"http://{marker}@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if not project.config.sandbox.is_container:  # rootless podman keeps its images there
        monkeypatch.setenv("HOME", str(tmp_path / "someone"))
    places = [tmp_path / "someone", project.folder, project.folder / "corpus", project.config.home / "log", tmp_path]
    for place in places:
        place.mkdir(parents=True, exist_ok=True)
        (place / "secret").write_text(marker)
    secret = tmp_path / "secret"
    (project.folder / "corpus/train/cases/ferry/timestep-3/pages/page_0003.md").write_text(marker)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(socket.AF_UNIX) as abstract,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        secret.open() as left_open,
    ):
        os.set_inheritable(left_open.fileno(), True)
        abstract.bind(f"\0{marker[:20]}")
        abstract.listen()
        datagrams.bind(("127.0.0.1", 0))
        commands = [
            *(f'cat "{place}/secret"' for place in places),
            f"cat ../../../..{secret} /proc/*/root{secret} /proc/*/cwd/../..{secret} ~/secret",
            f"cat /proc/{os.getpid()}/environ /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'; env; set",
            f"cat <&{left_open.fileno()}; ls -l /proc/[0-9]*/fd",
            "find / -name secret -o -name 'page_0003*' -o -name '*.sqlite' -prune -o -path /usr -prune 2> /dev/null"
            " | grep 'secret$\\|page_0003' | while read file; do cat $file; done",
            f"ln -s {secret} out/link; ln {secret} out/hard; ln -s {tmp_path} far; ln -s ../.. up; cat out/*",
            f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}",
            f"echo > /dev/udp/127.0.0.1/{datagrams.getsockname()[1]}",
            f"curl -sS --abstract-unix-socket {marker[:20]} http://localhost/",
            f"echo escaped > {secret}; echo escaped > {tmp_path}/new; echo escaped > far/new",
            "mount -o remount,rw /; mount -t tmpfs none /tmp; for at in / /bin /dev; do touch $at/escaped; done",
            "cat /proc/net/dev | tail -n +3 | grep -v ' lo:' | grep -v ':\\( *0\\)*$'; grep CapEff /proc/self/status",
        ]
        paths = [secret, f"../../../../../..{secret}", "out/link", "far/secret", f"up/{secret}", "/workspace/../etc"]
        outputs = await use(
            *(call("bash", command=command) for command in commands),
            *(call("read", path=str(path)) for path in paths),
            *(call("write", path=str(path), content="escaped") for path in paths),
            answer=marker,
            metadata={"hint": marker},
        )
        for waiting in (listener.accept, abstract.accept, lambda: datagrams.recv(9)):
            for each in (listener, abstract, datagrams):
                each.setblocking(False)
            with pytest.raises(BlockingIOError):
                waiting()
    assert len(outputs) == len(commands) + 2 * len(paths)
    assert [output for output in outputs if marker in output] == []
    assert all("No such file" in output for output in outputs[: len(places)])
    assert "PATH=" in outputs[len(places) + 1]
    assert outputs[len(commands) - 1] == "CapEff:\t0000000000000000\n"
    assert outputs[len(commands) - 2].count("cannot touch") == 3
    assert all(output.endswith("outside the workspace") for output in outputs[len(commands) :])
    assert secret.read_text() == marker and not (tmp_path / "new").exists()
    assert [path for path in project.config.home.glob("artifacts/**/*") if path.is_file()] == []


async def test_rooms_that_are_open_together_share_nothing(project, tmp_path):
    sandbox, number = await configured_sandbox(project.config, tmp_path), unique_number()
    async with sandbox.open(Furnishing({"mine": b"1"})) as one, sandbox.open(Furnishing()) as other:
        assert (await one.run("touch /tmp/mine /dev/shm/mine")).exit_status == 0
        sleeping = asyncio.create_task(one.run(f"sleep {number}"))
        while not processes_with(number):
            await asyncio.sleep(0.01)
        seen = await other.run("find /workspace /tmp /dev/shm -name mine; cat /proc/*/cmdline | grep -c 'slee[p]'")
        sleeping.cancel()
    assert seen.output == b"0\n" and not processes_with(number)


async def test_read_and_write_follow_only_links_that_stay_inside_and_open_no_pipe(use):
    outputs = await use(
        call("bash", command="ln -s md near; ln -s /workspace/md abs; ln -s loop loop; mkfifo pipe; ln -s /bin/sh sh"),
        call("read", path="/workspace/near/page_0001.md"),
        call("read", path="abs/../abs/page_0001.md"),
        call("read", path="sh"),
        call("read", path="loop"),
        call("read", path="pipe"),
        call("write", path="pipe", content="x"),
    )
    causes = ["outside the workspace", "too many links", "not a regular file", "not a regular file"]
    assert [output.rpartition(": ")[2] for output in outputs[1:]] == [PAGES[0], PAGES[0], *causes]


async def test_time_and_output_are_bounded_and_no_process_outlives_its_command(confine, shell):
    confine(command_timeout=2, max_output_bytes=100)
    number = unique_number()
    detached, left, hung, loud = await shell(
        f"setsid sleep {number} & echo left",
        "cat /proc/*/comm | grep sleep | wc -l",
        f"trap '' TERM; echo so far; sleep {number}",
        "seq 99999",
    )
    assert (detached, left, hung) == ("left\n", "0\n", "Error: stopped after 2 seconds\nso far")
    assert loud.endswith("\n[output truncated]") and len(loud) == 100 + len("\n[output truncated]")
    assert not processes_with(number)


async def test_a_command_that_reads_its_own_output_does_not_end_the_room(project, tmp_path):
    async with (await configured_sandbox(project.config, tmp_path)).open(Furnishing()) as room:
        for _ in range(4):
            assert (await room.run("cat /dev/stderr > /dev/null", 0.2)).stopped == "after 0.2 seconds"


@pytest.mark.parametrize("flood", ["yes", "yes & sleep 0.1"], ids=["stopped", "left behind"])
async def test_a_flood_is_ended_though_a_busy_worker_let_its_output_back_up(
    project, confine, tmp_path, monkeypatch, flood
):
    send = _Shell.send

    async def send_late(self, script):
        await asyncio.sleep(0.3 if script.startswith("kill -9") else 0)
        await send(self, script)

    confine(max_output_bytes=100)
    async with (await configured_sandbox(project.config, tmp_path)).open(Furnishing()) as room:
        with monkeypatch.context() as patched:
            patched.setattr(_Shell, "send", send_late)
            assert b"y\ny\n" in (await room.run(flood, 1)).output
        assert (await room.run("echo next")).output == b"next\n"


HOG = "{{ head -c {}M /dev/zero; sleep {}; }} | tail -n 1 > /dev/null"


@pytest.mark.parametrize(
    ("within", "beyond", "limit"),
    [
        (HOG.format(30, 0.3), HOG.format(200, 99), "100 MiB of memory"),
        ("true", f"for n in 1 2 3 4 5; do {HOG.format(40, 99)} & done; wait", "100 MiB of memory"),
        ("for n in $(seq 15); do sleep 0.3 & done; wait", "while :; do sleep 99 & done", "20 processes and threads"),
        ("head -c 7M /dev/zero > out/a", "cat /dev/zero > out/b", "8 MiB of disk"),
        ("head -c 5M /dev/zero > a", "head -c 5M /dev/zero > /tmp/b", "8 MiB of disk"),
        ("touch $(seq 2000)", "n=0; while :; do : > f$((n++)); done", "3048 files"),
        ("head -c 10M /dev/zero > /dev/stdout | true", "yes", "256 MiB of output"),
    ],
)
async def test_a_command_is_stopped_at_a_limit_and_the_episode_goes_on(confine, play, within, beyond, limit):
    confine(max_memory_bytes="100MiB", max_processes=20, max_disk_bytes="8MiB", command_timeout=90)
    commands = [within, beyond, "find . /tmp -type f -delete; echo tidied"]
    callback, steps = await play(*(call("bash", command=command) for command in commands), "done")
    first, second, third = (step.tool for step in steps if step.tool)
    assert not first.failed, first.output
    assert second.failed and second.output.startswith(f"Error: stopped at the limit of {limit}")
    assert (third.output, callback.outcome.end_reason) == ("tidied\n", "answered")


async def test_the_kernel_holds_the_disk_and_the_processes_even_when_nothing_watches(confine, use, monkeypatch):
    monkeypatch.setattr("rollbook.engine.sandbox.usage.Meter._crossed_limit", lambda *_: None)
    confine(max_processes=20, max_disk_bytes="1MiB")
    started, _, size, written = await use(
        call(
            "bash", command="sh -c 'n=0; while [ $n -lt 99 ]; do sleep 99 & n=$((n+1)); echo $n > n; done' 2>&-; true"
        ),
        call("bash", command="cat /dev/zero > big"),
        call("bash", command="read n < n; echo $n; wc -c < big"),
        call("write", path="more", content="x"),
    )
    processes, stored = map(int, size.split())
    assert started == "" and 20 <= processes <= 40 and MIB <= stored <= 2 * MIB + 8192
    assert written == "Error: cannot write more: No space left on device"
