"""`ray.exceptions`: the names by which scripts catch a trial's error."""

from steadytune.errors import TrialError

RayError = TrialError
RayActorError = TrialError
RayTaskError = TrialError
