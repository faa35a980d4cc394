import tomllib

from packaging.requirements import Requirement

from fedrig_core.resources import ROOT


def test_no_ray_is_allowed_whose_clusters_start_without_a_token():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (ray,) = map(Requirement, project["optional-dependencies"]["ray"])
    assert list(ray.specifier.filter(["2.50.0", "2.52.0", "2.60.9", "2.61.0"])) == ["2.61.0"]
