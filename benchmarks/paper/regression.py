"""Which geometric property explains reciprocity? One observation per encoder and pair."""

from __future__ import annotations

import logging
import warnings
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.stats import pearsonr
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from benchmarks.paper.geometry import ANISOTROPY_MEASURES, HUB_MEASURES, observe
from benchmarks.paper.study import NotApplicableError, Study, Tables

log = logging.getLogger(__name__)

CONTROLS = ("centroid_drift", "dimension", "byte_ratio")
PREDICTORS = ("hub_mass", "anisotropy", *CONTROLS)


def varying(observations: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in observations and observations[name].nunique() > 1]


def design(observations: pd.DataFrame, predictors: list[str]) -> pd.DataFrame:
    """Standardised, so that a coefficient is reciprocity per standard deviation."""
    columns = observations[predictors]
    return ((columns - columns.mean()) / columns.std()).assign(intercept=1.0)


def least_squares(observations: pd.DataFrame, predictors: list[str], **options: Any) -> Any:
    return sm.OLS(observations["reciprocity"], design(observations, predictors)).fit(**options)


def dominance(observations: pd.DataFrame, predictors: list[str]) -> pd.Series:
    """General dominance: the R² that a predictor adds, averaged within and then over model sizes.

    The weights sum to the full model's R².
    """
    sizes = range(len(predictors))
    explained: dict[Any, float] = {
        frozenset(subset): least_squares(observations, list(subset)).rsquared
        for size in sizes
        for subset in combinations(predictors, size + 1)
    } | {frozenset(): 0.0}

    def added(name: str, size: int) -> float:
        subsets = [subset for subset in explained if len(subset) == size and name not in subset]
        return float(np.mean([explained[s | {name}] - explained[s] for s in subsets]))

    return pd.Series({name: np.mean([added(name, size) for size in sizes]) for name in predictors})


def partial_correlations(fit: Any) -> pd.Series:
    return fit.tvalues / np.sqrt(fit.tvalues**2 + fit.df_resid)


def predictor_table(observations: pd.DataFrame, predictors: list[str]) -> pd.DataFrame:
    matrix = design(observations, predictors).to_numpy()
    weights = dominance(observations, predictors)
    partial = partial_correlations(least_squares(observations, predictors))
    controls = [name for name in predictors if name in CONTROLS]
    rows = []
    for place, name in enumerate(predictors):
        controlled = least_squares(observations, list(dict.fromkeys([name, *controls])))
        rows.append(
            {
                "predictor": name,
                "dominance": weights[name],
                "dominance_share": weights[name] / weights.sum(),
                "partial_r2": partial[name] ** 2,
                "vif": variance_inflation_factor(matrix, place),
                "controlled_r": partial_correlations(controlled)[name],
                "controlled_p": controlled.pvalues[name],
            }
        )
    return pd.DataFrame(rows)


def mixed_effects(observations: pd.DataFrame, predictors: list[str]) -> Any:
    """A random intercept for each encoder."""
    model = sm.MixedLM(
        observations["reciprocity"], design(observations, predictors), observations["model"]
    )
    with warnings.catch_warnings():
        # It warns of any intercept variance under 0.01, which is large for a share such as ours.
        # Real failures show in `converged`.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(method="powell")


def fit_table(observations: pd.DataFrame, predictors: list[str]) -> pd.DataFrame:
    fits = {"ols": least_squares(observations, predictors)}
    for cluster in varying(observations, ("model", "pair")):
        groups = {"groups": pd.factorize(observations[cluster])[0]}
        fits[f"clustered_by_{cluster}"] = least_squares(
            observations, predictors, cov_type="cluster", cov_kwds=groups, use_t=True
        )
    if len(fits) == 3:  # a random intercept needs several encoders, each seen several times
        mixed = mixed_effects(observations, predictors)
        if mixed.converged:
            fits["mixed_effects"] = mixed
        else:
            log.warning("the mixed-effects fit did not converge, and is left out")
    return pd.DataFrame(
        {"fit": label, "predictor": name, "coefficient": fit.params[name], "p": fit.pvalues[name]}
        for label, fit in fits.items()
        for name in predictors
    )


def correlation_table(observations: pd.DataFrame) -> pd.DataFrame:
    names = varying(observations, ("reciprocity", "csls_reciprocity", *PREDICTORS))
    return pd.DataFrame(
        [(a, b, *pearsonr(observations[a], observations[b])) for a, b in combinations(names, 2)],
        columns=["first", "second", "r", "p"],
    )


def definition_table(observations: pd.DataFrame) -> pd.DataFrame:
    """The dominance analysis again, under every pair of definitions."""
    rows = []
    for hub, shape in product(HUB_MEASURES, ANISOTROPY_MEASURES):
        if len(varying(observations, (hub, shape))) < 2:
            continue
        weights = dominance(observations, [hub, shape, *varying(observations, CONTROLS)])
        r, p = pearsonr(observations[hub], observations[shape])
        rows.append(
            {
                "hub_measure": hub,
                "anisotropy_measure": shape,
                "r": r,
                "p": p,
                "hub_share": weights[hub] / weights.sum(),
                "anisotropy_share": weights[shape] / weights.sum(),
            }
        )
    return pd.DataFrame(rows)


def analyse(observations: pd.DataFrame) -> Tables:
    predictors = varying(observations, PREDICTORS)
    needed = len(predictors) + 3
    if len(observations) < needed:
        raise NotApplicableError(
            f"{needed} settings are needed, and there are {len(observations)}; add encoders"
        )
    if len(varying(observations, ("reciprocity", "hub_mass", "anisotropy"))) < 3:
        raise NotApplicableError("reciprocity, hub mass or anisotropy is the same in every setting")
    if np.linalg.matrix_rank(design(observations, predictors)) <= len(predictors):
        raise NotApplicableError("some predictors determine another; add encoders or pairs")
    return {
        "predictors": predictor_table(observations, predictors),
        "fits": fit_table(observations, predictors),
        "correlations": correlation_table(observations),
        "definitions": definition_table(observations),
    }


def run(study: Study) -> Tables:
    observations = observe(study)
    try:
        return {"geometry": observations, **analyse(observations)}
    except NotApplicableError as reason:
        log.warning("no regression on the geometry: %s", reason)
        return {"geometry": observations}
