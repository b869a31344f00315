"""The paper's three baselines, fitted on the standardised features of each episode's supports."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from stages.match.classifier import Classifier, Scorer, Scores

TREE_COUNT = 100

# With one support per class, scikit-learn warns that the labels may be regression targets.
_MANY_CLASSES_WARNING = "The number of unique classes is greater than 50%"

type _Predictor = Callable[[Float64Array], IndexArray]


class _Baseline(Classifier):
    holds_gil = True
    max_block_episodes = 64

    def fit(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int] = ()
    ) -> Scorer:
        from sklearn import config_context

        # Equal to `StandardScaler`, whose input checks would take as long as the SVM's fit.
        mean, scale = features.mean(axis=0), features.std(axis=0)
        scale[scale <= len(features) * np.finfo(np.float64).eps * np.abs(mean)] = 1
        warnings.filterwarnings("ignore", _MANY_CLASSES_WARNING, module="sklearn")
        with config_context(assume_finite=True, skip_parameter_validation=True):
            predict = self._fit_predictor((features - mean) / scale, class_indices, seed)
        return lambda queries: Scores(predict((queries - mean) / scale))

    @abstractmethod
    def _fit_predictor(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int]
    ) -> _Predictor: ...


class ProfileSvm(_Baseline):
    """SVM-HRRP: an RBF support vector machine on the amplitudes."""

    def _fit_predictor(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int]
    ) -> _Predictor:
        from sklearn.svm import SVC

        # `random_state` only keeps the fit from drawing on NumPy's global generator.
        svm = SVC(kernel="rbf", C=1.0, random_state=0).fit(features, class_indices)
        predict: _Predictor = svm.predict
        return predict


class CentreSvm(ProfileSvm):
    """SVM-SC: the support vector machine of `ProfileSvm` on the scattering centres."""

    needs_centres = True


class CentreForest(_Baseline):
    """RF-SC: the trees of a default `RandomForestClassifier`, without its per-tree overhead."""

    needs_centres = True
    max_block_episodes = 4

    def _fit_predictor(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int]
    ) -> _Predictor:
        from sklearn.tree import DecisionTreeRegressor

        # Squared error on one-hot targets is the Gini impurity, so a regressor grows the same
        # trees as a classifier, and skips the validation of the labels.
        targets = np.eye(class_indices.max() + 1)[class_indices]
        rng = np.random.RandomState(np.random.PCG64(list(seed)))
        regressor = DecisionTreeRegressor(max_features="sqrt", random_state=rng)
        supports = features.astype(np.float32)
        trees = [
            regressor.fit(supports[rows], targets[rows], check_input=False).tree_
            for rows in rng.randint(len(supports), size=(TREE_COUNT, len(supports)))
        ]

        def predict(queries: Float64Array) -> IndexArray:
            float32_queries = queries.astype(np.float32)
            votes = sum(tree.predict(float32_queries)[..., 0] for tree in trees)
            return np.asarray(votes).argmax(axis=1)

        return predict
