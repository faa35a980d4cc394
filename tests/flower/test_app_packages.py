"""An app's packages, which may differ from fedrig's. The quickstarts' come from the package index."""

import importlib.metadata
import json
import subprocess
import sys
import zipfile

import pytest

from fedrig_core.errors import InputError
from fedrig_core.own import packages
from tests.flower.apps import PROJECT, write_app
from tests.flower.quickstarts import QUICKSTARTS, write_quickstart
from tests.runs import FEDRIG, summary_of


def run_locally(experiment):
    """In a process of its own, since what an app imports stays imported."""
    out = experiment.parent / "run"
    few = "--set", "fleet.workers=1", "--set", "fleet.speed=10"
    command = *FEDRIG, "run", str(experiment), "--on", "local", "--port", "0", "--out", str(out), *few
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return out


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a wheel, in a folder that stands for the index."""
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))

    def publish(name, version, *requirements, files=()):
        info = f"{name}-{version}.dist-info"
        lines = "Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"
        contents = {
            f"{name}/__init__.py": f"__version__ = {version!r}",
            f"{info}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requirements)]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            **dict.fromkeys((*files, f"{info}/RECORD"), ""),
        }
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in contents.items():
                wheel.writestr(
                    path, "\n".join(f"{each},," for each in contents) if "RECORD" in path else text
                )

    return publish


@pytest.mark.parametrize("name", QUICKSTARTS)
def test_an_app_with_a_quickstarts_dependencies_learns(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    summary = summary_of(run_locally(write_quickstart(tmp_path, name)))
    assert (summary["outcomes"]["accepted"], summary["accuracy"]) == (4, 1)
    assert any("for torch==2.10.0" in text for text in summary["warnings"]) == (name == "pytorch")


def test_both_halves_get_the_apps_version_of_what_fedrig_does_not_need(tmp_path, publish):
    publish("pandas", "1.0")  # fedrig depends on it, but not in a run
    publish("tqdm", "1.0")  # PyTorch has imported it already
    publish("fsspec", "2020.1")  # PyTorch depends on it
    publish("rig_reader", "1.0", "fsspec<2021")
    pins = '"pandas==1.0", "tqdm==1.0", "rig-reader", "numpy==1.26.4"'
    note = """
        import fsspec, json, pandas, tqdm
        json.dump([each.__version__ for each in (fsspec, pandas, tqdm)], open("{}.json", "w"))
    """
    experiment = write_app(
        tmp_path, note.format("client"), note.format("server"), PROJECT.replace('"numpy"', pins)
    )
    run = run_locally(experiment)
    for half in ("client", "server"):
        assert json.loads((run / "outputs" / f"{half}.json").read_text()) == ["2020.1", "1.0", "1.0"]
    numpy = importlib.metadata.version("numpy")
    said = f"The app runs with the versions that fedrig has: numpy {numpy} for numpy==1.26.4."
    assert said in summary_of(run)["warnings"]


def test_a_pin_that_cannot_go_with_fedrigs_numpy_gives_way_and_says_why(tmp_path, publish):
    publish("pandas", "1.0", "numpy<2")
    run = run_locally(write_app(tmp_path, project=PROJECT.replace('"numpy"', '"pandas==1.0"')))
    (warning,) = [text for text in summary_of(run)["warnings"] if "for pandas==1.0" in text]
    assert "numpy<2" in warning


def test_a_real_conflict_names_both_sides(publish):
    publish("rig_old", "1.0", "protobuf<6")
    publish("protobuf", "5.29")
    ours = f"fedrig itself runs with .*protobuf {importlib.metadata.version('protobuf')}"
    with pytest.raises(InputError, match=f"app.toml: .*rig-old.* depends? on protobuf<6.*{ours}"):
        packages.provide(["rig-old"], "app.toml")


def test_native_code_that_is_loaded_is_not_swapped(publish):
    import scipy

    publish("scipy", "1.0", files=["scipy/fast.so"])
    before = list(sys.path)
    with pytest.raises(InputError, match=f"needs scipy 1.0, .* already loaded scipy {scipy.__version__}"):
        packages.provide(["scipy==1.0"], "app.toml")
    assert sys.path == before
