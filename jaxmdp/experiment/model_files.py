"""Model files that a config names. The run folder keeps a copy, so that it stands alone."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmdp import formats
from jaxmdp.experiment.config import Config
from jaxmdp.experiment.errors import ConfigError, blamed_on
from jaxmdp.model import MDP

if TYPE_CHECKING:
    from jaxmdp.experiment.folder import Folder


def model_file(file: str, discount: Any = None, **options: Any) -> MDP:
    """The model in a file, with the options of `jm.load`."""
    return formats.load(file, discount, **options)  # type: ignore[return-value]


class ModelFiles:
    """Names each file by its contents, so that a changed model is a changed config."""

    def __init__(self, beside: Path) -> None:
        self._beside, self._sources = beside, dict[str, Path]()

    def renamed(self, config: Config) -> Config:
        """`config`, with each file under the name that it will have in the run folder."""
        sweep = dict(config["sweep"])
        for key, rename in (("problem", self._section), ("problem.file", self._name)):
            if key in sweep:
                sweep[key] = [rename(value) for value in sweep[key]]
        problem = {"problem": self._section(config["problem"])} if "problem" in config else {}
        return config | problem | {"sweep": sweep}

    def source(self, name: str) -> Path:
        if name not in self._sources:
            raise ConfigError(f"problem.file: name {name} under problem or sweep, not under defaults")
        return self._sources[name]

    def copy_to(self, folder: Folder) -> None:
        for name, source in self._sources.items():
            if not (folder.path / name).exists():
                with folder.writing(name) as copy, source.open("rb") as original:
                    shutil.copyfileobj(original, copy)

    def _section(self, section: Any) -> Any:
        if not isinstance(section, dict) or "file" not in section or section.get("name", "file") != "file":
            return section
        return section | {"file": self._name(section["file"])}

    def _name(self, given: Any) -> str:
        with blamed_on("problem.file"):
            places = (self._beside / str(given), Path(str(given)))
            if (source := next(filter(Path.is_file, places), None)) is None:
                raise ValueError(f"there is no file {given!r} beside the config or in the current folder")
            with source.open("rb") as file:
                name = f"models/{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}/{source.name}"
        self._sources[name] = source
        return name
