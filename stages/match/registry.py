"""The classifiers that `--model` accepts. To add one, list its instance in `CLASSIFIERS`."""

from schemas.models import MATCHER
from stages.match.baselines import CentreForest, CentreSvm, ProfileSvm
from stages.match.classifier import Classifier
from stages.match.matcher.classifier import MatcherClassifier

CLASSIFIERS: dict[str, Classifier] = {
    MATCHER: MatcherClassifier(),
    "svm-hrrp": ProfileSvm(),
    "svm-sc": CentreSvm(),
    "rf-sc": CentreForest(),
}
