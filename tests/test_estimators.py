"""Learners, encoders, the classifier and the index, as scikit-learn's tools use them."""

import numpy as np
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import partwise as pw


def checks_with_invalid_input(learner):
    """A few checks give input that the learner must refuse."""
    tags = get_tags(learner).input_tags
    if tags.pairwise:
        return {
            "check_decision_proba_consistency": "it gives vectors in place of a kernel",
            "check_estimators_dtypes": "a kernel cut to integers is not positive semi-definite",
            "check_positive_only_tag_during_fit": "nor is a kernel less its mean",
        }
    if tags.positive_only:
        return {"check_decision_proba_consistency": "it gives negative values despite the tag"}
    return {}


@parametrize_with_checks(
    [
        pw.SVM(jobs=1),
        pw.SVM(kernel="intersection", jobs=1),
        pw.SVM(kernel="chi2", C=10, jobs=1),
        pw.SVM(kernel="precomputed", jobs=1),
        pw.NaiveBayes(),
        pw.NaiveBayes(kind="bernoulli"),
        pw.TopicModel(topics=3, jobs=1),
    ],
    expected_failed_checks=checks_with_invalid_input,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("learner", [pw.SVM(), pw.NaiveBayes(), pw.TopicModel(topics=2)])
def test_two_classes_have_one_score_which_is_the_log_odds(learner, rng):
    labels = np.arange(60) % 2
    counts = rng.poisson(np.array([[6, 3, 2], [2, 3, 6]])[labels])
    assert cross_val_score(learner, counts, labels, scoring="roc_auc", cv=2).min() > 0.9
    scores = learner.fit(counts, labels).decision_function(counts)
    first, second = np.log(learner.predict_proba(counts)).T
    np.testing.assert_allclose(scores, second - first, atol=1e-4)
    assert roc_auc_score(labels, scores) > 0.9


@pytest.fixture
def stripes(rng):
    """Upright and level stripes, and which of the two each picture has."""
    upright = np.tile(128 + 80 * np.sin(np.arange(128) / 2), (128, 1))
    pictures = [upright, upright.T] * 4
    return [picture + rng.normal(0, 5, picture.shape) for picture in pictures], [0, 1] * 4


@pytest.mark.parametrize(
    "model",
    [
        Pipeline([("encoder", pw.WordHistogram()), ("learner", pw.SVM())]),
        pw.ImageClassifier(pw.VLAD(extractor=pw.DenseSIFT()), pw.SVM()),
        pw.ImageClassifier(),
    ],
)
def test_a_grid_search_reaches_the_extractor(model, stripes):
    grid = {"encoder__extractor__step": [12, 16], "encoder__words": [3], "learner__C": [5]}
    search = GridSearchCV(model, grid, scoring="roc_auc", cv=2, error_score="raise").fit(*stripes)
    assert search.best_score_ == 1
    assert search.best_params_.items() <= search.best_estimator_.get_params().items()
    assert model.get_params().get("encoder__extractor__step") not in (12, 16)


@pytest.mark.parametrize(
    "use",
    [
        lambda: pw.SVM().predict([[1]]),
        lambda: pw.NaiveBayes().decision_function([[1]]),
        lambda: pw.TopicModel().transform([[1]]),
        lambda: pw.GIST().transform([]),
        lambda: pw.VLAD().transform([]),
        lambda: pw.WordHistogram().transform([]),
        lambda: pw.FisherVector().transform([]),
        lambda: pw.ImageClassifier().predict([]),
        lambda: pw.ImageClassifier().save("unfitted.pw"),
        lambda: pw.ImageIndex().search(np.eye(9)),
        lambda: pw.ImageIndex().save("unfitted.pwi"),
    ],
)
def test_use_before_fit_is_refused(use):
    with pytest.raises(NotFittedError, match="Call fit first") as caught:
        use()
    assert isinstance(caught.value, pw.PartwiseError)


@pytest.mark.parametrize(
    ("estimator", "setting"),
    [
        (pw.WordHistogram(levels=5), "levels"),
        (pw.FisherVector(grids=((2, 2), (3, 3))), "grids"),
        (pw.VLAD(words=0), "words"),
        (pw.SVM(kernel="rbf"), "kernel"),
        (pw.TopicModel(topics=1), "topics"),
    ],
)
def test_a_bad_setting_is_named_before_any_work(estimator, setting):
    with pytest.raises(pw.PartwiseError, match=f"^{setting} is "):
        estimator.fit([], [])


def test_clones_keep_the_settings_and_forget_the_pictures(stripes, tmp_path):
    Image.fromarray(stripes[0][0].astype(np.uint8)).save(path := tmp_path / "stripes.png")
    settings = {"encoder__words": 2, "encoder__extractor__step": 16}
    pw.ImageIndex().set_params(**settings).fit([path]).save(tmp_path / "index.pwi")
    pw.ImageClassifier().set_params(**settings).fit(*stripes).save(tmp_path / "model.pw")
    for name in ("index.pwi", "model.pw"):
        copy = pw.load(tmp_path / name).clone()
        assert settings.items() <= copy.get_params().items()
        assert not hasattr(copy, "encoder_")
