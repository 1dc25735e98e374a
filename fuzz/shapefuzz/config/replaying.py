"""The settings under which saved cases are replayed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.config.pipeline_settings import pipeline_settings
from shapefuzz.config.project import Project
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import listed


@dataclass(frozen=True)
class ReplaySettings:
    """Gives each saved case the settings that the config of `project` has today for its model or its pipeline."""

    project: Project
    # What --model names, if it is given.
    named: Path | None = None

    def of_model(self, model: Path, company: Sequence[Path], base: Settings) -> Settings:
        """Return the settings for replaying a case of this model.

        A named model that the config does not list is held to the contract of the model that it stands in for.
        """
        if self.named and self.named.is_dir():
            raise InputError(
                f"--model {self.named} is a folder, and a case is of the single file {model}. Name a file."
            )
        is_listed = self.named is not None and self.project.lists(self.named)
        return self.project.settings_for(self.named if self.named and is_listed else model, company, base)

    def of_pipeline(self, folder: Path, files: Sequence[str], base: Settings) -> Settings:
        """Return the settings for replaying a case of these files.

        Raises InputError if they no longer form a pipeline.
        """
        paths = [folder / file for file in files]
        if missing := [str(path) for path in paths if not path.is_file()]:
            raise InputError(
                f"its pipeline lacks {listed(missing)}. "
                "Name its folder with --model, use --reduced, or delete the case."
            )
        for pipeline in self.project.arrange(paths).pipelines:
            if set(pipeline.files) == set(files):
                return pipeline_settings(self.project, pipeline, paths, base)
        raise InputError(f"{listed(files)} no longer form a pipeline. Use --reduced, or delete the case.")
