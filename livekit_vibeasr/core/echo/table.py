"""State kept as arrays over all tracks, so that a block costs the same few calls in any room."""

from typing import ClassVar

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
Flags = npt.NDArray[np.bool_]
Ints = npt.NDArray[np.intp]


class Table:
    """Every attribute is an array with an entry per track along each of `track_axes`."""

    track_axes: ClassVar[tuple[int, ...]]

    def add_track(self) -> None:
        for name, array in vars(self).items():
            widths = [(0, int(axis in self.track_axes)) for axis in range(array.ndim)]
            setattr(self, name, np.pad(array, widths))

    def remove_track(self, index: int) -> None:
        for name, array in vars(self).items():
            for axis in self.track_axes:
                array = np.delete(array, index, axis)
            setattr(self, name, array)
