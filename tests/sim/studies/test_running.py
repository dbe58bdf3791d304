"""Saved runs, worker processes and a real Dask cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hardware import MODEL_PRESETS
from servesim import Policy, Scenario, ScenarioError, compare, sweep, variants

ROOT = Path(__file__).parents[3]
SEQS = {"pools.main.scheduler.max_num_seqs": [1, 2, 3, 4]}
POLICY = """
from servesim import Policy
from weights import SIGN

class ByLength(Policy):
    def order(self, seq):
        return SIGN * seq.input_tokens
"""
CELL = """
from servesim import Options, Policy
SIGN = -1

class Cell(Policy):
    class Options(Options):
        scale: float = 1

    def order(self, seq):
        return SIGN * self.options.scale * seq.input_tokens
"""


@pytest.fixture
def own(tmp_path):
    """A scenario that needs a trace, a model's config, a calibration, and a policy that imports a module beside it."""
    folder = tmp_path / "client"
    (folder / "my-model").mkdir(parents=True)
    rows = "".join(f"{n / 50},{100 + n * 37 % 900},{2 + n % 5}\n" for n in range(60))
    (folder / "trace.csv").write_text(f"arrival_s,input_tokens,output_tokens\n{rows}")
    (folder / "my-model/config.json").write_text(json.dumps(MODEL_PRESETS["llama-3.1-8b"]))
    (folder / "fit.json").write_text('{"constants": {"sublayer_us": 30}}')
    (folder / "policy.py").write_text(POLICY)
    (folder / "weights.py").write_text("SIGN = +1\n")
    main = {"gpu": "h100-sxm", "cost": {"calibration": folder / "fit.json"}}
    main["scheduler"] = {"policy": f"{folder}/policy.py:ByLength"}
    data = {"model": str(folder / "my-model"), "pools": {"main": main}, "workload": {"trace": folder / "trace.csv"}}
    return SimpleNamespace(folder=folder, scenario=Scenario.from_data(data))


def from_a_cell(scenario, source=CELL):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return scenario.with_overrides({"pools.main.scheduler.policy": namespace["Cell"]})


@pytest.fixture
def runs(monkeypatch):
    """The runs that this process makes."""
    from sim.studies.running import job

    made, run = [], job.run_trial
    monkeypatch.setattr(job, "run_trial", lambda *arguments: made.append(1) or run(*arguments))
    return made


def interrupt_after(count):
    def progress(done, _):
        if done == count:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_study_resumes_and_a_finished_one_leaves_nothing(own, runs):
    with pytest.raises(KeyboardInterrupt):
        sweep(own.scenario, SEQS, workers=1, progress=interrupt_after(3))
    resumed = sweep(own.scenario, SEQS, workers=1)
    assert len(runs) == 4
    assert resumed.as_data() == sweep(own.scenario, SEQS, workers=1).as_data()
    assert len(runs) == 8


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("trace.csv", "0.0,100,2", "0.0,900,2"),
        ("fit.json", "30", "40"),
        ("my-model/config.json", '"num_hidden_layers": 32', '"num_hidden_layers": 16'),
        ("policy.py", "SIGN * seq", "-SIGN * seq"),
        ("weights.py", "+1", "-1"),
    ],
)
def test_a_saved_run_is_not_used_after_a_file_changes(own, tmp_path, file, old, new):
    def figures():
        return sweep(own.scenario, SEQS, workers=1, checkpoint=tmp_path / "runs").points[0].figures

    before = figures()
    (own.folder / file).write_text((own.folder / file).read_text().replace(old, new))
    assert figures()["mean_ttft_ms"] != before["mean_ttft_ms"]


def test_a_cell_is_known_by_its_code_and_the_simulator_by_its_source(own, tmp_path, runs, monkeypatch):
    def made(source):
        runs.clear()
        sweep(from_a_cell(own.scenario, source), SEQS, workers=1, checkpoint=tmp_path / "runs")
        return len(runs)

    edits = CELL.replace("= -1", "= 1"), CELL.replace("float = 1", "float = -1"), CELL.replace("SIGN *", "SIGN +")
    edits += (CELL.replace("float", "int"),)
    assert [made(source) for source in (CELL, CELL, *edits)] == [4, 0, 4, 4, 4, 4]
    monkeypatch.setattr("sim.studies.running.inputs.simulator_digest", lambda: "another release")
    assert made(CELL) == 4


def test_a_torn_checkpoint_loses_one_run_and_another_file_is_left_alone(own, tmp_path, runs):
    saved = tmp_path / "runs"
    whole = sweep(own.scenario, SEQS, workers=1, checkpoint=saved)
    saved.write_bytes(saved.read_bytes()[:-40])
    for _ in range(2):
        assert sweep(own.scenario, SEQS, workers=1, checkpoint=saved).as_data() == whole.as_data()
    assert len(runs) == 5
    with pytest.raises(ScenarioError, match="no checkpoint"):
        sweep(own.scenario, SEQS, checkpoint=own.folder / "trace.csv")


def test_a_file_that_changes_during_a_study_stops_it(own):
    def edit(done, _):
        if done == 1:
            (own.folder / "policy.py").write_text(POLICY + "# edited")

    with pytest.raises(ScenarioError, match="changed while"):
        sweep(own.scenario, SEQS, workers=1, progress=edit)


def test_an_object_that_cannot_be_pickled_runs_here(own):
    class Streaming(Policy):
        source = (n for n in range(3))

        def order(self, seq):
            return 0

    scenario = own.scenario.with_overrides({"pools.main.scheduler.policy": Streaming})
    with pytest.warns(UserWarning, match="cannot be pickled, so this study runs on one core and saves no runs"):
        assert all(point.feasible for point in sweep(scenario, SEQS, workers=2).points)


def test_a_hugging_face_id_is_fetched_once(own, monkeypatch):
    hub, fetched, config = pytest.importorskip("huggingface_hub"), [], str(own.folder / "my-model/config.json")
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_: fetched.append(1) or config)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda _, name: config if name == "config.json" else None)
    found = sweep(own.scenario.with_overrides({"model": "someone/my-model"}), SEQS, workers=1)
    assert (len(fetched), found.points) == (1, sweep(own.scenario, SEQS, workers=1).points)


def dying_once(own):
    """The first worker to run it is killed, and each says where it found the policy."""
    (own.folder / "policy.py").write_text(
        f"""{POLICY}
import os, signal
if os.getpid() != {os.getpid()}:
    with open({str(own.folder.parent / "seen")!r}, "a") as seen:
        print(os.getpid(), __file__, file=seen, flush=True)
    try:
        os.mkdir({str(own.folder.parent / "killed")!r})
        os.kill(os.getpid(), {int(signal.SIGKILL)})
    except FileExistsError:
        pass
"""
    )
    return own.folder.parent / "seen"


def test_worker_processes_give_the_same_answer_though_one_is_killed(own):
    dying_once(own)
    scenarios = variants(own.scenario, SEQS) | {"cell": from_a_cell(own.scenario)}
    assert compare(scenarios, workers=2).as_data() == compare(scenarios, workers=1).as_data()
    assert (own.folder.parent / "killed").exists()


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, in a folder of their own."""
    distributed = pytest.importorskip("distributed")
    home = tmp_path / "cluster"
    home.mkdir()
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", str(home / "scheduler.json")]
    worker = ["worker", *shared, "--nthreads", "1", "--no-nanny", "--local-directory", str(home)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *words], cwd=home, env=environment, stderr=subprocess.DEVNULL)
        for words in (["scheduler", *shared, "--port", "0"], worker, worker)
    ]
    try:
        with distributed.Client(scheduler_file=home / "scheduler.json", set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(address=client.scheduler.address, client=client, home=home)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_dask_cluster_gives_the_same_answer_though_a_worker_is_killed(own, cluster):
    seen = dying_once(own)
    expected = sweep(own.scenario, SEQS, workers=1).as_data()
    assert sweep(own.scenario, SEQS, dask=cluster.address).as_data() == expected
    processes, files = zip(*(line.split() for line in seen.read_text().splitlines()), strict=True)
    assert (len(set(processes)), len(cluster.client.nthreads())) == (2, 1)
    assert all(Path(file).is_relative_to(cluster.home) for file in files)

    scenarios = variants(from_a_cell(own.scenario), SEQS)
    assert compare(scenarios, dask=cluster.client).as_data() == compare(scenarios, workers=1).as_data()
    assert len(list(cluster.home.rglob("trace.csv"))) == 1  # Only the killed worker has not tidied up.
