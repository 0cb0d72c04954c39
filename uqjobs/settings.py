"""The base of every group of settings."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, typed values. Unknown keys are errors."""

    # A sweep uses few of these classes, so each builds its validator only when it is first needed.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def with_defaults(self, **defaults: Any) -> Self:
        """With these values for the fields that were not given. They are not checked, and then count as given."""
        return self.model_copy(
            update={key: value for key, value in defaults.items() if key not in self.model_fields_set}
        )
