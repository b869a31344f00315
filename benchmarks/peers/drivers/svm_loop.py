"""A baseline without this pipeline: a default SVM fitted to each episode."""

import sys

import numpy as np
from sklearn.svm import SVC


def main(dataset_file: str, episodes_file: str, episode_count: str) -> None:
    dataset = np.load(dataset_file)
    profiles, labels = dataset["profiles"], dataset["labels"]
    predictions = [
        SVC().fit(profiles[supports], labels[supports]).predict(profiles[queries])
        for supports, queries in np.load(episodes_file)[: int(episode_count)]
    ]
    print(np.size(predictions))


if __name__ == "__main__":
    main(*sys.argv[1:])
