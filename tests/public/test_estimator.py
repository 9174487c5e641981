import pickle

import numpy as np
import pytest
import sklearn.manifold
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from truth import clusters, label_agreement, map_of

from scale_tsne import TSNE

X, LABELS = clusters(500)
_NEAR_NOT_EQUAL = (
    "transform places each row anew on the fixed map, so near its fitted place but not on it"
)
EXPECTED_FAILURES = dict.fromkeys(
    ["check_transformer_general", "check_transformer_data_not_an_array"], _NEAR_NOT_EQUAL
)


class AtLeastTwoAxes(TSNE):
    """Several checks set n_components=1 to save time, which TSNE refuses; this lets them check the
    rest.
    """

    def fit(self, X, y=None):
        asked, self.n_components = self.n_components, max(self.n_components, 2)
        try:
            return super().fit(X, y)
        finally:
            self.n_components = asked


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_scikit_learns_checks():
    results = check_estimator(
        AtLeastTwoAxes(perplexity=2, max_iter=20),
        expected_failed_checks=EXPECTED_FAILURES,
        on_fail=None,
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 30


def test_it_takes_scikit_learns_arguments_and_equals_tl_tsne():
    theirs = sklearn.manifold.TSNE(random_state=0, max_iter=300).get_params()
    theirs.pop("n_iter", None)
    np.testing.assert_array_equal(TSNE(**theirs).fit_transform(X), map_of(X, max_iter=300))


def test_a_pickled_pipeline_classifies_new_rows():
    pipeline = make_pipeline(StandardScaler(), TSNE(random_state=0), KNeighborsClassifier()).fit(
        X[:400], LABELS[:400]
    )
    assert pickle.loads(pickle.dumps(pipeline)).score(X[400:], LABELS[400:]) > 0.97


def test_precomputed_distances():
    model = TSNE(metric="precomputed", random_state=0).fit(cdist(X, X))
    assert label_agreement(model.embedding_, LABELS) > 0.99
    with pytest.raises(ValueError, match="cannot place new rows"):
        model.transform(cdist(X, X))
