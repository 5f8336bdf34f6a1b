"""Logistic regression on frozen features."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PRIOR_PRECISION = 20.0  # of each weight, for features of unit variance
_ITERATIONS = 60
_FOLDS = 4


class Classifier:
    """With `balanced`, each class weighs the same in the loss, however few pictures it has."""

    def __init__(
        self, features: Tensor, labels: Tensor, classes: int, *, balanced: bool = True
    ) -> None:
        self._mean = features.mean(0)
        self._scale = (features - self._mean).std().clamp_min(1e-6)
        counts = labels.bincount(minlength=classes)
        self._weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
        self._bias = features.new_zeros(classes, requires_grad=True)
        inputs = (features - self._mean) / self._scale
        class_weights = 1 / counts.clamp_min(1) if balanced else None
        optimizer = torch.optim.LBFGS(
            [self._weight, self._bias],
            max_iter=_ITERATIONS,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = F.cross_entropy(
                F.linear(inputs, self._weight, self._bias), labels, class_weights
            )
            total = total + _PRIOR_PRECISION / (2 * len(labels)) * self._weight.square().sum()
            total.backward()
            return total

        optimizer.step(loss)

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        return F.linear((features - self._mean) / self._scale, self._weight, self._bias).softmax(1)

    def predict(self, features: Tensor) -> Tensor:
        return self.probabilities(features).argmax(1)


def cross_validated(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[N, classes]: each picture's probabilities, from a classifier that did not see it."""
    folds = labels.argsort(stable=True).argsort() % _FOLDS  # Each gets its share of each class.
    probabilities = features.new_zeros(len(features), classes)
    for fold in folds.unique():
        seen = folds != fold
        classifier = Classifier(features[seen], labels[seen], classes)
        probabilities[~seen] = classifier.probabilities(features[~seen])
    return probabilities
