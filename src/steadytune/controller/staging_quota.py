"""The bound on checkpoints that await upload, on each machine.

A worker reserves a checkpoint's whole size before it writes. The space is free again when the
local copy is gone, whether it was uploaded or superseded.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from steadytune.controller.live_attempts import SAVE_GRACE_S, LiveAttempt, LiveAttempts
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.experiment.records import Process
from steadytune.worker.messages import Answer, Reserve

_WAITS_BEFORE_ADVICE = 3


@dataclass
class _Area:
    used: int = 0
    waiting: dict[str, tuple[LiveAttempt, int]] = field(
        default_factory=dict
    )  # by checkpoint, in order


class StagingQuota:
    def __init__(
        self, recorder: Recorder, settings: ControllerSettings, live_attempts: LiveAttempts
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._live_attempts = live_attempts
        self._limit = settings.max_staged_bytes
        self._areas: defaultdict[tuple[str, str], _Area] = defaultdict(_Area)
        self._held: dict[str, tuple[_Area, int]] = {}
        for key, checkpoint in recorder.state.staged.items() if self._limit else ():
            self._hold(key, self._area(checkpoint.step.attempt.worker), checkpoint.manifest.size)

    def _area(self, worker: Process | None) -> _Area:
        return self._areas[(worker.host, worker.ip) if worker else ("", "")]

    @property
    def machines(self) -> int:
        """How many have staged a checkpoint."""
        return len(self._areas)

    def _hold(self, key: str, area: _Area, size: int) -> None:
        self._held[key] = area, size
        area.used += size

    def _drop(self, key: str) -> _Area | None:
        area, size = self._held.pop(key, (None, 0))
        if area:
            area.used -= size
        return area

    def reserve(self, live: LiveAttempt, request: Reserve) -> None:
        """Queue a request, which replaces a smaller one for the same checkpoint."""
        key = live.next_checkpoint
        area = self._area(live.worker)
        is_covered = key in self._held and self._held[key][1] >= request.size
        if is_covered or key in area.waiting or not key.endswith(f"/{request.name}"):
            return  # a repeat
        self._drop(key)
        area.waiting[key] = live, request.size
        live.is_kept_waiting = live.is_saving = True
        self._admit(area)
        live.waits += live.is_kept_waiting
        if live.waits == _WAITS_BEFORE_ADVICE:
            self._recorder.warn_once(
                "Checkpoints are made faster than they are uploaded, so trials wait in report. "
                "Save less often; or set CheckpointConfig(num_to_keep=...) and let "
                "SyncConfig(max_staged_bytes=...) hold three checkpoints per running trial, "
                "so that superseded ones are skipped."
            )

    def _admit(self, area: _Area) -> None:
        while area.waiting:
            key, (live, size) = next(iter(area.waiting.items()))
            if self._limit and area.used and area.used + size > self._limit:
                return  # but empty staging admits any one checkpoint
            del area.waiting[key]
            self._hold(key, area, size)
            self._live_attempts.reply(live, Answer.ROOM)
            if not self._settings.can_save:  # the copying is our work, not the trial's silence
                live.last_heard_at += SAVE_GRACE_S
            live.deadline = max(live.deadline, self._live_attempts.clock + SAVE_GRACE_S)

    def end_save(self, live: LiveAttempt) -> None:
        """Its next checkpoint is whole, or never will be. Call this before recording it."""
        key = live.next_checkpoint
        area = self._area(live.worker)
        live.is_saving = False
        if area.waiting.pop(key, None):
            self._admit(area)
        if not self._limit:  # it is in its final place, so no copy will be removed
            self._drop(key)

    def free(self, keys: list[str]) -> None:
        """These checkpoints' local copies are gone."""
        for key in keys:
            if area := self._drop(key):
                self._admit(area)
