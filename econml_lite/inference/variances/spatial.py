"""Errors that are correlated between places near one another (Conley 1999)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import DataError, check_choice, check_positive
from ...model_frame.design import Design
from ...numerics.rows import Array, Groups, group_sums
from ..influence import Influence
from ..uncertainty import Caution, Uncertainty
from .base import NO_GROUPS, Variance

EARTH_RADIUS = 6371.0  # km
PAIRS_AT_ONCE = 2**22
FEWEST_BLOCKS = 10
FEWEST_AREAS = 1.5


@dataclass(frozen=True, eq=False)
class Conley(Variance):
    """Errors for places whose shocks spill over to their neighbours.

    Parameters
    ----------
    latitude, longitude
        The columns that locate each row, in degrees.
    km
        How far apart two rows' errors may be correlated, along the Earth's surface.
    kernel
        "uniform" counts every such pair in full; "bartlett" lets them fade with distance.
    """

    latitude: str
    longitude: str
    km: float
    kernel: str = "uniform"
    _places: Groups = field(default=NO_GROUPS, repr=False, init=False)
    _points: Array = field(default_factory=lambda: np.empty((0, 3)), repr=False, init=False)
    short_name = "Conley"

    def __post_init__(self) -> None:
        check_positive("km", self.km)
        check_choice("kernel", self.kernel, ("uniform", "bartlett"))

    def __str__(self) -> str:
        return f"Conley ({self.km:g} km{', Bartlett' if self.kernel == 'bartlett' else ''})"

    @property
    def quantities(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"latitude": self.latitude, "longitude": self.longitude}

    @property
    def clusters(self) -> Mapping[str, Groups]:  # type: ignore[override]
        return {"places": self._places}

    @property
    def blocks(self) -> Mapping[str, Groups]:
        """Cubes that are large beside the distance, as long as there are enough of them."""
        for side in 4 * self.km / 2.0 ** np.arange(40):
            cubes = np.unique(self._points // side, axis=0, return_inverse=True)[1].ravel()
            if cubes.max() + 1 >= FEWEST_BLOCKS:
                break
        return {"areas": Groups.of(cubes[self._places.codes])}

    def fitted_to(self, design: Design) -> "Conley":
        north, east = design.extra["latitude"], design.extra["longitude"]
        if np.abs(north).max() > 90 or np.abs(east).max() > 360:
            raise DataError(
                f"Conley errors need degrees, but {self.latitude} goes beyond 90 or "
                f"{self.longitude} beyond 360. Check that the latitude comes first."
            )
        places = Groups.of(north).crossed(Groups.of(east))
        north, east = np.radians(north[places.examples()]), np.radians(east[places.examples()])
        axes = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
        points = EARTH_RADIUS * np.transpose(axes)
        if np.linalg.norm(points - points.mean(axis=0), axis=1).max() <= self._chord:
            raise DataError(
                f"Every row lies within km={self.km:g} of the centre, so too few pairs are "
                "independent to estimate a variance. Use a shorter distance."
            )
        return self._with(_places=places, _points=points)

    @property
    def _chord(self) -> float:
        """The distance, measured through the Earth."""
        return 2 * EARTH_RADIUS * np.sin(min(self.km / (2 * EARTH_RADIUS), np.pi / 2))

    def _supported(self, *influences: Influence) -> Uncertainty:
        """An estimate has as many degrees of freedom as the separate areas that it draws on."""
        found = super()._supported(*influences)
        areas = 1 / np.diag(
            self.of_rows(np.hstack([some for each in influences for some in each.shares()]))
        )
        one_area = Caution(
            areas < FEWEST_AREAS,
            f"No standard error for {{}}: it rests on places within {self.km:g} km of one another, "
            "whose shared error is unknown. Compare more areas, or use a shorter distance.",
        )
        return replace(found, own_df=np.clip(areas - 1, 1, found.df)).withholding(one_area)

    def of_rows(self, influence: Array) -> Array:
        from scipy.sparse import coo_array
        from scipy.spatial import KDTree

        totals = group_sums(influence, self._places.codes, self._places.count)
        tree, covariance = KDTree(self._points), np.zeros((influence.shape[1],) * 2)
        sample = self._points[:: len(self._points) // 200 + 1]
        neighbours = tree.query_ball_point(sample, self._chord, return_length=True).mean()
        for near in np.array_split(tree.indices, int(tree.n * neighbours // PAIRS_AT_ONCE) + 1):
            local = KDTree(self._points[near])
            pairs = local.sparse_distance_matrix(tree, self._chord, output_type="ndarray")
            weight = np.ones(len(pairs))
            if self.kernel == "bartlett":
                weight -= 2 * EARTH_RADIUS * np.arcsin(pairs["v"] / (2 * EARTH_RADIUS)) / self.km
            kernel = coo_array((weight, (pairs["i"], pairs["j"])), shape=(len(near), tree.n))
            covariance += totals[near].T @ (kernel @ totals).reshape(len(near), -1)
        return covariance
