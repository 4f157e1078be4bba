"""A perception service. The agent's programs call its public methods, and arrays arrive as arrays."""

import numpy as np
from numpy.typing import ArrayLike

MIN_PIXELS = 6
MAX_HUE_ANGLE = 0.25  # radians between two colours as vectors, which shading does not change
MIN_BRIGHTNESS = 40


class Eyes:
    def locate(
        self,
        color: ArrayLike,
        depth: ArrayLike,
        intrinsic_matrix: ArrayLike,
        extrinsics_matrix: ArrayLike,
        rgb: tuple[int, int, int] = (255, 0, 0),
    ) -> list[float] | None:
        """The centre of the one ball of this colour, in the world's frame, or None if it is not seen."""
        pixels, metres = np.asarray(color, np.float32), np.atleast_3d(np.asarray(depth))[..., 0]
        if pixels.shape != (*metres.shape, 3):
            raise ValueError(f"color should be H x W x 3 and depth H x W, not {pixels.shape} and {np.shape(depth)}")
        brightness = np.linalg.norm(pixels, axis=-1)
        has_the_hue = pixels @ rgb > np.cos(MAX_HUE_ANGLE) * brightness * np.linalg.norm(rgb)
        rows, columns = np.nonzero(has_the_hue & (brightness > MIN_BRIGHTNESS) & (metres > 0) & np.isfinite(metres))
        if len(rows) < MIN_PIXELS:
            return None
        rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(np.asarray(intrinsic_matrix)).T
        surface = rays * metres[rows, columns, None]

        # The camera sees the near side, which is 2/3 of the radius from the centre on average. The radius follows
        # from the area that the pixels cover, which is a disc across the line of sight.
        middle = surface.mean(axis=0)
        distance = np.linalg.norm(middle)
        focal = np.asarray(intrinsic_matrix).diagonal()[:2]
        area = len(rows) * middle[2] ** 3 / distance / focal.prod()
        centre = middle * (1 + 2 / 3 * np.sqrt(area / np.pi) / distance)
        return [float(value) for value in (np.asarray(extrinsics_matrix) @ [*centre, 1])[:3]]
