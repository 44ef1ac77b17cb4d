"""What the build prepares for solving on the page, tested without a browser."""

import ast
import hashlib
import json
import threading
import urllib.request
from functools import partial

import numpy as np
import pytest
import torch

from e2e_lib.course import CourseError
from e2e_lib.course.cli import main
from e2e_lib.course.grader import Function, in_browser
from e2e_lib.course.site.serve import open_server
from e2e_lib.course.site.solve import runtime
from e2e_lib.course.site.solve.needs import Needs
from e2e_lib.course.site.solve.parcels import NotPortableError, pack
from e2e_lib.course.site.solve.stubs import read_stubs


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("x = np.ones(math.floor(2))", set()),
        ("def x(pd): return pd + 1", set()),
        ("def x(): return [stats.t(n) for n in range(3)]", {"scipy"}),
        ("y = pd.Series()\nx = y.mean()", {"pandas"}),
        ("x = pd.Series()\nx = 1", set()),
        ("x = []\nfor n in range(3): x.append(stats.t(n))", {"scipy"}),
        ("x = np.ones(2)\nx[0] = stats.t(1)", {"scipy"}),
        ("def x():\n    import torch", {"torch"}),
    ],
)
def test_needs_follow_names_back_to_their_packages(code, wanted):
    needs = Needs()
    imports = "import math\nimport numpy as np\nimport pandas as pd\nfrom scipy import stats\n"
    for statement in ast.parse(imports + code).body:
        needs.read(statement)
    assert needs.of(ast.parse("x")) == wanted


def test_the_tutorial_runs_on_the_page_until_it_needs_torch():
    stubs = read_stubs("tutorial")
    assert [stub.needs for stub in stubs] == 3 * [[]] + 2 * [["torch"]]
    assert [bool(stub.parcel) for stub in stubs] == 3 * [True] + 2 * [False]


def scaled(x, by):
    return by * np.sqrt(x)


def test_a_parcel_gives_the_notebooks_verdicts():
    exercise = Function(
        cases=lambda: [(partial(scaled, by=n), np.arange(n + 1.0)) for n in (3, 2)],
        expected=lambda f, x: (torch.tensor(f(x)), x.sum()),
        mistakes={"Call it.": lambda f, x: (x, x.sum())},
    )
    parcel = pack("TWO = 2", {"key": exercise})
    assert b"torch" not in parcel and b"test_solve_build" not in parcel
    for result in "f(x), x.sum()", "x, x.sum()", "f(x) * TWO, 0", "..., ...":
        code = f"lambda f, x: ({result})"
        said = json.loads(in_browser.run(parcel, f"grader.check('key', {code})"))
        assert said["verdicts"]["key"] == exercise.judge(eval(code, {"TWO": 2}))._asdict()


def test_a_case_that_holds_a_tensor_cannot_travel():
    with pytest.raises(NotPortableError, match="torch"):
        pack("", {"key": Function(lambda: [(torch.ones(2),)], abs)})


@pytest.fixture
def served(tmp_path):
    """A folder, and the address at which `e2e serve`'s own server offers it."""
    folder = tmp_path / "html"
    folder.mkdir()
    (folder / "index.html").touch()
    with open_server(folder, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("setting", ["environment", "file"])
def test_without_npm_the_runtime_comes_once_from_the_users_registry(
    served, tmp_path, monkeypatch, setting
):
    folder, address = served
    offered = folder / "pyodide/-" / runtime.PYODIDE.file
    offered.parent.mkdir(parents=True)
    for name in "npm_config_registry", "NPM_CONFIG_REGISTRY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("jupyterlab.commands.YARN_DEFAULT_REGISTRY", f"{address}/elsewhere")
    monkeypatch.setattr(runtime.Path, "home", lambda: tmp_path)
    if setting == "file":
        (tmp_path / ".npmrc").write_text(f"fund=false\nregistry = {address}/\n")
    else:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", address)
    download = runtime.PYODIDE._replace(sha256=hashlib.sha256(b"sound").hexdigest())
    cache = tmp_path / "cache"

    with pytest.raises(CourseError, match=r"Could not fetch pyodide.*404"):
        runtime.obtain(download, cache)
    offered.write_bytes(b"altered")
    with pytest.raises(CourseError, match="wrong checksum"):
        runtime.obtain(download, cache)
    assert not list(cache.iterdir())

    offered.write_bytes(b"sound")
    (cache / download.file).write_bytes(b"damaged")
    assert runtime.obtain(download, cache).read_bytes() == b"sound"
    offered.unlink()
    assert runtime.obtain(download, cache).read_bytes() == b"sound"


def test_the_server_gives_the_types_that_browsers_insist_on(served):
    folder, address = served
    for name, kind in {"a.mjs": "text/javascript", "a.wasm": "application/wasm"}.items():
        (folder / name).touch()
        with urllib.request.urlopen(f"{address}/{name}") as response:
            assert response.headers["Content-Type"] == kind


def test_serve_names_a_missing_site_and_a_busy_port(served, tmp_path, capsys):
    assert main(["serve", "--output", str(tmp_path / "nothing")]) == 1
    assert "run `e2e book` first" in capsys.readouterr().err
    assert main(["serve", "--output", str(tmp_path), "--port", served[1].split(":")[-1]]) == 1
    assert "--port" in capsys.readouterr().err
