"""Pictures of a MuJoCo scene by ray casting, which needs no display."""

import itertools

import mujoco
import numpy as np

CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
FAR = 5.0


class RayCamera:
    """Its lens and pose are the model's own, so a profile's calibration can be checked against it."""

    def __init__(self, model, data, name):
        self._model, self._data = model, data
        camera = model.camera(name)
        width, height = map(int, model.cam_resolution[camera.id])
        focal = height / 2 / np.tan(np.radians(camera.fovy[0]) / 2)
        self.shape = (height, width)
        self.intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        self.extrinsics = np.eye(4)
        self.extrinsics[:3, :3] = data.cam_xmat[camera.id].reshape(3, 3) * [1, -1, -1]  # MuJoCo looks along -z
        self.extrinsics[:3, 3] = data.cam_xpos[camera.id]
        self._color, self._depth = np.zeros((*self.shape, 3), np.uint8), np.zeros(self.shape, np.float32)
        self._drawn = None

    def picture(self):
        """Colour, and depth in metres along the camera's axis. Only what has moved by 0.1 mm is drawn again."""
        boxes = self._boxes()
        if self._drawn is None:
            self._drawn, stale = boxes, np.ones(self.shape, bool)
        else:
            stale = np.zeros(self.shape, bool)
            for geom in np.flatnonzero(np.abs(boxes - self._drawn).max(axis=(1, 2)) > 1e-4):
                stale[self._window(self._drawn[geom])] = stale[self._window(boxes[geom])] = True
                self._drawn[geom] = boxes[geom]
        if stale.any():
            self._color, self._depth = self._color.copy(), self._depth.copy()
            self._cast(*np.nonzero(stale))
            self._color.flags.writeable = self._depth.flags.writeable = False
        return self._color, self._depth

    def _boxes(self):
        """The corners of a box around each geom."""
        centres, halves = self._model.geom_aabb[:, None, :3], self._model.geom_aabb[:, None, 3:]
        turned = (centres + CORNERS * halves) @ self._data.geom_xmat.reshape(-1, 3, 3).transpose(0, 2, 1)
        return turned + self._data.geom_xpos[:, None]

    def _window(self, corners):
        seen = (corners - self.extrinsics[:3, 3]) @ self.extrinsics[:3, :3] @ self.intrinsics.T
        if seen[:, 2].min() < 0.01:
            return np.s_[:, :]
        pixels = seen[:, :2] / seen[:, 2:]
        (left, top), (right, bottom) = np.maximum([pixels.min(0) - 1, pixels.max(0) + 2], 0).astype(int)
        return np.s_[top:bottom, left:right]

    def _cast(self, rows, columns):
        count = len(rows)
        to_world = self.extrinsics[:3, :3] @ np.linalg.inv(self.intrinsics)
        rays = np.column_stack([columns, rows, np.ones(count)]) @ to_world.T
        lengths = np.linalg.norm(rays, axis=1)
        rays /= lengths[:, None]
        geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.zeros((count, 3))
        eye = self.extrinsics[:3, 3].copy()
        mujoco.mj_multiRay(
            self._model, self._data, eye, rays.ravel(), None, True, -1, geoms, distances, normals.ravel(), count, FAR
        )
        light = (0.4 + 0.6 * np.abs(np.einsum("ij,ij->i", normals, rays))) * (geoms >= 0)
        self._color[rows, columns] = 255 * self._model.geom_rgba[geoms, :3] * light[:, None]
        self._depth[rows, columns] = np.maximum(distances, 0) / lengths
