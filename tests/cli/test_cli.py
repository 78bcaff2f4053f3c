import inspect
import json
import os
import subprocess
import sys

import folkrec
import pandas as pd
import pytest
from folkrec.api.request import Options
from folkrec.cli import execute
from folkrec.cli.parser import build_parser
from folkrec.query.filters import Filters
from support import INPUTS, command, run


def test_help_imports_no_numeric_library():
    script = "import sys, folkrec.cli as cli; cli.build_parser().format_help(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_every_option_is_a_python_argument():
    for verb, parser in build_parser()._subparsers._group_actions[0].choices.items():
        parameters = inspect.signature(getattr(folkrec, verb.replace("-", "_"))).parameters
        known = {
            *parameters,
            *(Options.__annotations__ if "options" in parameters else ()),
            *(Filters.__annotations__ if "filters" in parameters else ()),
        }
        assert {action.dest for action in parser._actions} - {"help", "json"} <= known, verb


def test_results_go_to_stdout_and_notes_to_stderr(tmp_path):
    done = command("run", INPUTS / "clean.csv", "--out", tmp_path / "s", "--json")
    assert done.returncode == 0 and "Read 12 rows" in done.stderr
    assert json.loads(done.stdout)["stages"]["recommendations/blend"].keys() == {"seconds", "reused"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.csv --out s", "missing.csv: no such file"),
        ("run IN --out s --method pagerank", "The methods are"),
        ("run IN --out s --set rank=3", "Did you mean tensor.rank"),
        ("run IN --out s --set tensor.rank=0", "tensor.rank=0"),
        ("run IN --out s --memory lots", "not a size"),
        ("run IN --out s -n 0", "-n 0"),
        ("run IN --out s --export lists.xlsx", "must end in"),
        ("run IN --out s --export s/lists.csv", "inside the store"),
        ("run IN --out s --encoding klingon", "no such encoding"),
        ("run IN --out s --config IN", "not a TOML file"),
        ("run IN --out s --cluster nowhere", "give local"),
        ("recommend s", "not a folkrec store"),
        ("generate g.csv --users 5 --items 4 --tags 3 --assignments 99", "--assignments must lie"),
    ],
)
def test_wrong_usage_is_one_line_and_status_two(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert execute([str(INPUTS / "clean.csv") if word == "IN" else word for word in arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1 and not list(tmp_path.iterdir())


def test_verify_fails_on_a_damaged_store(tmp_path, capsys):
    store = run(tmp_path, [("a", "x", "t")], method="popular")
    assert execute(["inspect", store.location, "--verify"]) == 0
    (tmp_path / "store/tensor/tag/c/0").unlink()
    assert execute(["inspect", store.location, "--verify"]) == 1
    assert "missing or damaged: tensor/tag/c/0" in capsys.readouterr().out


def test_a_terminal_never_obeys_an_id(tmp_path, capsys):
    store = run(tmp_path, [("a", "x", "t"), ("b", "x", "t"), ("b", "\x1b[2J[red]<script>", "t")])
    execute(["recommend", store.location, "--user", "a", "--why"])
    out = capsys.readouterr().out
    assert "\\x1b[2J[red]<script>" in out and "\x1b" not in out


def test_a_terminal_shows_bars_with_time_left(tmp_path):
    folkrec.generate(generated := tmp_path / "in.csv", users=2000, items=20_000, tags=900, assignments=100_000)
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "folkrec", "run", generated, "--out", tmp_path / "s", "--method", "popular"]
    shown = b""
    with subprocess.Popen(arguments, stderr=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"}):
        while b"Lists for" not in shown and b"Error" not in shown:
            shown += os.read(ours, 1 << 16)
    assert b"transposes: store" in shown and b"left" in shown


def test_the_demo_recommends_the_users_topics(tmp_path):
    found = folkrec.demo(tmp_path / "demo", quiet=True)
    topics = {row["tag"].split()[0] for row in found["user"]["tags"][:5]}
    assert all(found["lists"][name][0]["item"].split("-")[0] in topics for name in ("blend", "trpr", "diffusion"))
    assert found["lists"]["trending"][0]["source"] == "model"
    assert "hooi/reconstruction" in folkrec.inspect(tmp_path / "demo")["arrays"]


def test_the_generator_is_seeded_and_skewed(tmp_path):
    shape = {"users": 500, "items": 3000, "tags": 800, "assignments": 40_000}
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        folkrec.generate(tmp_path / f"{name}.csv", seed=seed, **shape)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes() != (tmp_path / "c.csv").read_bytes()
    frame = pd.read_csv(tmp_path / "a.csv")
    assert frame.nunique().tolist() == [500, 3000, 800] and not frame.duplicated().any()
    assert frame.tag.count() == 40_000 < len(frame)
    assert all(frame[axis].value_counts().max() > 10 * frame[axis].value_counts().median() for axis in frame)
