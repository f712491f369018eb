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
    """One machine's staging space."""

    used: int = 0  # bytes
    # The requests that have no room yet, oldest first: by checkpoint key, the attempt and the size.
    waiting: dict[str, tuple[LiveAttempt, int]] = field(default_factory=dict)


class StagingQuota:
    """Answers workers' `Reserve` messages, in order, as their machines have room."""

    def __init__(
        self, recorder: Recorder, settings: ControllerSettings, live_attempts: LiveAttempts
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._live_attempts = live_attempts
        self._limit = settings.max_staged_bytes
        self._areas: defaultdict[tuple[str, str], _Area] = defaultdict(_Area)  # by host and IP
        self._held: dict[str, tuple[_Area, int]] = {}  # by checkpoint key: where, and how much
        if self._limit:  # what an earlier driver staged still takes room
            for key, checkpoint in recorder.state.staged.items():
                area = self._area(checkpoint.step.attempt.worker)
                self._hold(key, area, checkpoint.manifest.size)

    def _area(self, worker: Process | None) -> _Area:
        return self._areas[(worker.host, worker.ip) if worker else ("", "")]

    @property
    def machines(self) -> int:
        """How many machines have staged a checkpoint."""
        return len(self._areas)

    def _hold(self, key: str, area: _Area, size: int) -> None:
        self._held[key] = area, size
        area.used += size

    def _drop(self, key: str) -> _Area | None:
        """Give up a checkpoint's reservation. Returns the area that it was in, if it had one."""
        if key not in self._held:
            return None
        area, size = self._held.pop(key)
        area.used -= size
        return area

    def reserve(self, live: LiveAttempt, request: Reserve) -> None:
        """Queue a request, which replaces a smaller one for the same checkpoint."""
        key = live.next_checkpoint
        area = self._area(live.worker)
        if not key.endswith(f"/{request.name}") or key in area.waiting:
            return  # the message is a repeat
        if key in self._held:
            _, held_size = self._held[key]
            if held_size >= request.size:
                return  # so is this one
        self._drop(key)
        area.waiting[key] = (live, request.size)
        live.is_saving = True
        live.is_kept_waiting = True  # until it is answered, which may be in the next line
        self._admit(area)
        if live.is_kept_waiting:
            live.staging_waits += 1
        if live.staging_waits == _WAITS_BEFORE_ADVICE:
            self._recorder.warn_once(
                "Checkpoints are made faster than they are uploaded, so trials wait in report. "
                "Save less often; or set CheckpointConfig(num_to_keep=...) and let "
                "SyncConfig(max_staged_bytes=...) hold three checkpoints per running trial, "
                "so that superseded ones are skipped."
            )

    def _admit(self, area: _Area) -> None:
        """Grant the waiting requests that fit. An empty area takes one checkpoint of any size."""
        while area.waiting:
            key, (live, size) = next(iter(area.waiting.items()))
            if self._limit and area.used and area.used + size > self._limit:
                return
            del area.waiting[key]
            self._hold(key, area, size)
            self._live_attempts.reply(live, Answer.ROOM)
            if not self._settings.can_save:
                # `report` now copies the files. That time must not count as the trial's silence.
                live.last_heard_at += SAVE_GRACE_S
            live.deadline = max(live.deadline, self._live_attempts.clock + SAVE_GRACE_S)

    def end_save(self, live: LiveAttempt) -> None:
        """Note that the attempt's next checkpoint is whole, or never will be.

        Call this before recording the checkpoint, which changes `live.next_checkpoint`.
        """
        key = live.next_checkpoint
        area = self._area(live.worker)
        live.is_saving = False
        if area.waiting.pop(key, None):
            self._admit(area)
        if not self._limit:  # it is in its final place, so no copy will be removed
            self._drop(key)

    def free(self, keys: list[str]) -> None:
        """Free the room of checkpoints whose local copies are gone."""
        for key in keys:
            if area := self._drop(key):
                self._admit(area)
