"""Finished runs, saved as they come under a digest of all that decided them."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import time

from sim.metrics.fields import Summary
from sim.scenario.errors import ScenarioError
from sim.studies.answers import Window
from sim.studies.running.trial import Verdict

_HEADER = b'{"servesim_checkpoint": true, "format_version": 1}\n'
KEPT_DAYS = 14


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "servesim")  # noqa: PTH111


class SavedRuns:
    """A line for each run. One that was cut short is passed over, and its run is made again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, bytes] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                if (header := file.readline(len(_HEADER))) and header != _HEADER:
                    raise ScenarioError(f"{path} is no checkpoint of this release; name a new file")
                self._lines = {line.partition(b'", ')[0].rpartition(b'"')[2].decode("latin-1"): line for line in file}
                file.write(b"\n" if header else _HEADER)
            self.has_runs = bool(self._lines)
        except OSError as error:
            raise ScenarioError(f"cannot save runs in {path}: {error.strerror}") from None

    @classmethod
    def temporary(cls, name: str) -> SavedRuns | None:
        """In the user's cache, to be discarded when the study ends. None where that cannot be written to."""
        folder = cache_folder() / "interrupted"
        with suppress(OSError, ScenarioError):
            for old in folder.glob("*.jsonl"):
                if old.stat().st_mtime < time() - KEPT_DAYS * 86_400:
                    old.unlink()
            return cls(folder / f"{name}.jsonl")
        return None

    def get(self, key: str) -> Verdict | None:
        with suppress(KeyError, TypeError, ValueError):
            fields = json.loads(self._lines[key])["verdict"]
            fields["summary"] = Summary(**fields["summary"])
            fields["worst_window"] = fields["worst_window"] and Window(**fields["worst_window"])
            return Verdict(**fields)
        return None

    def add(self, key: str, verdict: Verdict) -> None:
        if verdict.summary is None or verdict.result:  # A refusal is quick to repeat, and a whole result too large.
            return
        self.has_runs = True
        window = verdict.worst_window and asdict(verdict.worst_window)
        fields = vars(verdict) | {"summary": verdict.summary.model_dump(), "worst_window": window}
        try:
            with self.path.open("ab", buffering=0) as file:
                header = b"" if file.tell() else _HEADER
                file.write(header + json.dumps({"key": key, "verdict": fields}).encode() + b"\n")
        except OSError as error:
            raise ScenarioError(f"cannot save runs in {self.path}: {error.strerror}") from None
