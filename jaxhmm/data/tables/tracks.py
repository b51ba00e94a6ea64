"""Step lengths and turning angles from the coordinates of a track."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhmm.errors import InputError

DERIVED = ("step", "angle")
EARTH_RADIUS = 6371.0088  # the mean one, in kilometres

_GEOGRAPHIC = re.compile(r"(?<![a-z])(lon|lng|long|longitude|lat|latitude)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Track:
    """The columns of the coordinates. In degrees, they are the longitude and the latitude."""

    x: str
    y: str
    in_degrees: bool = False

    @classmethod
    def parse(cls, given: Any) -> "Track":
        """From "x,y" or "lon,lat:degrees", or from the same as a pair."""
        if isinstance(given, Track):
            return given
        parts = given.split(",") if isinstance(given, str) else np.ravel(np.array(given, object))
        names = [str(x).strip() for x in parts]
        if len(names) != 2 or not all(names):
            raise InputError(
                f"--track takes two columns, as in x,y or lon,lat:degrees, but got {given!r}"
            )
        name, colon, suffix = names[1].rpartition(":")
        if colon and (unit := suffix.strip().lower()) in ("degrees", "plane"):
            return cls(names[0], name.strip(), in_degrees=unit == "degrees")
        if all(map(_GEOGRAPHIC.search, names)):
            raise InputError(
                f"{names[0]} and {names[1]} look like degrees, which are no distances. Give "
                "--track LONGITUDE,LATITUDE:degrees or, if they are projected, end it with :plane"
            )
        return cls(names[0], names[1])

    def steps_and_angles(self, positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each step's distance to the next, and the turn that is made there.

        Args:
            positions: [step, 2] coordinates, with NaN where they are missing.
            lengths: [sequence] numbers of steps.

        Returns:
            [step, 2] distances and angles. An angle is counter-clockwise, in (-pi, pi].
        """
        following = np.roll(positions, -1, axis=0)
        following[np.cumsum(lengths) - 1] = np.nan
        measure = _on_sphere if self.in_degrees else _on_plane
        distance, leaving, arriving = measure(positions, following)
        # Staying in place has no direction. A sequence's last step has none either, so that no
        # turn is made from one sequence into the next.
        leaving = np.where(distance > 0, leaving, np.nan)
        arriving = np.where(distance > 0, arriving, np.nan)
        turn = leaving - np.roll(arriving, 1)
        angle = np.pi - (np.pi - turn) % (2 * np.pi)
        return np.column_stack([distance, np.where(angle == -np.pi, np.pi, angle)])


def _on_plane(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distance, and the heading at each end, counter-clockwise from east."""
    east, north = (end - start).T
    heading = np.arctan2(north, east)
    return np.hypot(east, north), heading, heading


def _on_sphere(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same along a great circle, on which the heading changes."""
    across = np.radians((end[:, 0] - start[:, 0] + 180) % 360 - 180)
    first = np.radians(start[:, 1])
    second = np.radians(end[:, 1])
    # Written with half angles, which keep their digits over short distances.
    half = np.sin(across / 2) ** 2
    haversine = np.sin((second - first) / 2) ** 2 + np.cos(first) * np.cos(second) * half
    distance = 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
    north = np.sin(second - first)
    leaving = np.arctan2(
        north + 2 * np.sin(first) * np.cos(second) * half, np.cos(second) * np.sin(across)
    )
    arriving = np.arctan2(
        north - 2 * np.cos(first) * np.sin(second) * half, np.cos(first) * np.sin(across)
    )
    return distance, leaving, arriving
