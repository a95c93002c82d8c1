"""Records and their fields, which msgspec checks when they are read."""

from typing import Annotated

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1.001)]  # a sum of rounded probabilities may pass 1
NOT_EMPTY = Meta(min_length=1)


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """Checked by msgspec when it is read."""
