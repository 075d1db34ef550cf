"""Cross-validate a credit-risk model on a pool of threads."""
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

applicants, defaulted = make_classification(3000, 18, n_informative=7, weights=[0.85], random_state=6)


def score_fold(fold):
    train, test = fold
    forest = RandomForestClassifier(40, min_samples_leaf=3, random_state=0)
    forest.fit(applicants[train], defaulted[train])
    return roc_auc_score(defaulted[test], forest.predict_proba(applicants[test])[:, 1])


if __name__ == "__main__":
    folds = StratifiedKFold(4, shuffle=True, random_state=1).split(applicants, defaulted)
    with ThreadPoolExecutor(2) as pool:
        scores = list(pool.map(score_fold, folds))
    print("AUC by fold:", np.round(scores, 4))
