"""Print the requirements of the tests, with each dependency pinned to its lowest version."""

import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = settings["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        print(requirement.replace(">=", "=="))
print(*settings["dependency-groups"]["test"], sep="\n")
