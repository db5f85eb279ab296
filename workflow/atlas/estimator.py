"""An atlas behind scikit-learn's interface."""

import math
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from grenander.models.errors import InputError
from grenander.workflow.atlas.fit import fit_atlas
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.io.labels import read_labels


class TemplateClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A mixture of deformable templates for each class. The arguments are those of `fit_atlas`.

    X is a stack of images; or their flattened rows, if `image_shape` is given. Flat rows without
    it are taken as 1-D curves. Without y, all images are one class. The fit is `atlas_`.
    """

    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        components: int | Literal["auto"] = "auto",
        method: str = "hmc",
        plain: bool = False,
        iterations: int | None = None,
        draws: int | None = None,
        spacing: float | None = None,
        modes: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.image_shape = image_shape
        self.components = components
        self.method = method
        self.plain = plain
        self.iterations = iterations
        self.draws = draws
        self.spacing = spacing
        self.modes = modes
        self.random_state = random_state

    def _images(self, X: ArrayLike, *, reset: bool = False) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        images = validate_data(self, X, allow_nd=True, reset=reset)
        if self.image_shape is None:
            return images
        if images[0].size != math.prod(self.image_shape):
            raise InputError(
                f"Rows of {images[0].size} values are not images of shape {self.image_shape}."
            )
        return images.reshape(len(images), *self.image_shape)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        images = self._images(X, reset=True)
        targets = np.zeros(len(images), int) if y is None else np.ravel(y)
        check_classification_targets(targets)
        self.classes_ = np.unique(targets)
        options = self.get_params()
        del options["image_shape"], options["random_state"]
        atlas = fit_atlas(images, targets, model="splines", seed=self._seed(), **options)
        self.atlas_ = cast(Atlas, atlas)
        # The atlas keeps labels as numbers or as text, which may sort another way.
        self._columns = np.argsort(np.argsort(read_labels(self.classes_)))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        images = self._images(X)
        return self.atlas_.classify(images).iloc[:, 1:].to_numpy()[:, self._columns]

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Each image's log likelihood under the whole atlas; low for outliers."""
        images = self._images(X)
        return self.atlas_.outlier_scores(images)["log_likelihood"].to_numpy()

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Each image's deformation coefficients, under the component that fits it best."""
        images = self._images(X)
        found = self.atlas_.register(images)
        return (
            found["deformation"].isel(component=found["log_likelihood"].argmax("component")).values
        )

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """New noiseless images, shaped like X, and their classes."""
        check_is_fitted(self)
        images, components = self.atlas_.sample(n_samples, seed=self._seed())
        positions = np.searchsorted(self.atlas_.labels, self.atlas_.component_labels[components])
        flat = self.n_features_in_ == images[0].size
        return images.reshape(n_samples, -1) if flat else images, self.classes_[
            np.argsort(self._columns)[positions]
        ]
