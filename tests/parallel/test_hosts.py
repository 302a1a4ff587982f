"""Two real processes, which listen on the loopback address only."""

import contextlib
import ipaddress
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

import jaxmdp as jm
from jaxmdp.cli import app
from jaxmdp.experiment import open_run, run
from tests.experiment.common import assert_same_runs, assert_same_trees
from tests.parallel.one_host import SOLVING, TRAINING


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    settings = {name: x for name, x in os.environ.items() if "proxy" not in name.lower()}
    settings |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "tests.parallel.one_host", *arguments, "--coordinator", address]
    with contextlib.ExitStack() as stack:
        processes = []
        for number in "01":
            log = stack.enter_context(open(f"{number}.log", "w"))
            place = ["--processes", "2", "--process-id", number]
            processes.append(
                stack.enter_context(subprocess.Popen(command + place, env=settings, stdout=log, stderr=log))
            )
            stack.callback(processes[-1].kill)
        yield processes


def log(number):
    return Path(f"{number}.log").read_text()


def finish(processes):
    deadline = time.monotonic() + 300
    while None in (codes := [x.poll() for x in processes]) and not any(codes) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert codes == [0, 0], log(0) + log(1)


@pytest.mark.slow
def test_two_processes_give_the_answers_of_one():
    with two_processes("calls") as processes:
        finish(processes)
    assert_same_trees(open_run("solved").solution(), run(SOLVING, "solved alone").solution())
    assert_same_runs(open_run("trained"), run(TRAINING, "trained alone"))


@pytest.mark.slow
def test_a_death_stops_the_other_and_the_run_resumes():
    problem = {"name": "garnet", "states": 50_001, "actions": 4, "branching": 1, "discount": 0.97}
    Path("config.yaml").write_text(
        json.dumps({"problem": problem, "solver": "value_iteration", "shard": True})
    )
    command = ["run", "config.yaml", "--out", "out", "--checkpoint-seconds", "0"]
    with two_processes(*command) as (first, second):
        while not list(Path("out/checkpoints/solves").glob("*.npz")):
            assert first.poll() is None, log(0) + log(1)
            time.sleep(0.01)
        for connection in (x for each in (first, second) for x in psutil.Process(each.pid).net_connections()):
            address = ipaddress.ip_address(connection.laddr.ip)
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
        second.kill()
        assert first.wait(90) != 0
    assert "the same command resumes" in log(0)
    assert not open_run("out").finished

    with two_processes(*command) as processes:
        finish(processes)
    assert "Resuming out." in log(0)
    assert "Resuming" not in log(1)
    done = open_run("out")
    assert done.solution().converged
    assert abs(done.values() - jm.solve(done.problem()).value).max() <= 2e-6


def test_a_process_needs_its_whole_place():
    result = CliRunner().invoke(app, ["run", "config.yaml", "--processes", "2"])
    assert result.exit_code == 1
    assert "all of --coordinator HOST:PORT, --processes and --process-id" in result.output
