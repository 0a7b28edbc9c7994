"""The paper's claims and figures, and the rule by which each holds or fails on a set of results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from benchmarks.paper.study import TEST_QUERIES, Tables

Finding = tuple[str, bool]  # our figure, and whether the claim held

SIGNIFICANT = 0.05
PAPER_BASELINES = [
    "centring",
    "abtt_1",
    "abtt_3",
    "whitening",
    "inverted_softmax",
    "mutual_proximity",
]


class Claim(NamedTuple):
    text: str
    paper: str
    rule: Callable[[Tables], Finding]

    def judge(self, tables: Tables) -> Finding | None:
        """None if the results lack the experiment, language or predictor that the claim needs."""
        try:
            return self.rule(tables)
        except KeyError:
            return None


CLAIMS: list[Claim] = []


def claim(text: str, paper: str) -> Callable[[Callable[[Tables], Finding]], Claim]:
    def register(rule: Callable[[Tables], Finding]) -> Claim:
        CLAIMS.append(Claim(text, paper, rule))
        return CLAIMS[-1]

    return register


def paper_setting(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    return table[table["reference"] == TEST_QUERIES].set_index(list(keys))


def methods(tables: Tables) -> pd.DataFrame:
    return paper_setting(tables["comparison"], "method")


def by_model(tables: Tables, measure: str) -> pd.DataFrame:
    """Encoders by methods."""
    return paper_setting(tables["comparison_by_model"], "model", "method")[measure].unstack()


def gains(tables: Tables, measure: str) -> pd.DataFrame:
    values = by_model(tables, measure)
    return values.sub(values["cosine"], axis=0)


def hub_mass(tables: Tables) -> pd.Series:
    masses = tables["geometry"].groupby("model")["hub_mass"].mean()
    if len(masses) < 2:
        raise KeyError("a second encoder")
    return masses


def correlation(tables: Tables, first: str, second: str) -> pd.Series:
    return tables["correlations"].set_index(["first", "second"]).loc[first, second]


def predictor(tables: Tables, name: str) -> pd.Series:
    return tables["predictors"].set_index("predictor").loc[name]


def fits(tables: Tables, name: str) -> pd.DataFrame:
    return tables["fits"].set_index(["predictor", "fit"]).xs(name)


def share(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def clearly_negative(r: float, p: float) -> Finding:
    return f"r = {r:+.2f}, {p_value(p)}", r < 0 and p < SIGNIFICANT


@claim("CSLS raises reciprocity for every encoder and pair", "+0.108")
def raises_reciprocity(tables: Tables) -> Finding:
    gain = paper_setting(tables["comparison_by_setting"], "method")["reciprocity_gain"][["csls"]]
    return f"{gain.mean():+.3f}; {share(gain > 0)}", all(gain > 0)


@claim("CSLS raises Recall@1 and Recall@5 for every encoder", "Recall@1 +0.025")
def raises_recall(tables: Tables) -> Finding:
    first, fifth = (gains(tables, f"recall@{k}")["csls"] for k in (1, 5))
    both = (first > 0) & (fifth > 0)
    return f"{first.mean():+.3f}; {share(both)}", all(both)


@claim("None of its six baselines raises both reciprocity and Recall@1 for every encoder", "none")
def only_csls(tables: Tables) -> Finding:
    both = ((gains(tables, "reciprocity") > 0) & (gains(tables, "recall@1") > 0)).all()
    return f"{share(both[PAPER_BASELINES])} do", not any(both[PAPER_BASELINES])


@claim("Whitening each language beats CSLS's reciprocity", "0.305 against 0.276")
def whitening_symmetrises(tables: Tables) -> Finding:
    whitened, corrected = methods(tables)["reciprocity"][["whitening", "csls"]]
    return f"{whitened:.3f} against {corrected:.3f}", whitened > corrected


@claim("Whitening each language brings Recall@1 under 0.01 in every setting", "0.0005")
def whitening_collapses(tables: Tables) -> Finding:
    recall = paper_setting(tables["comparison_by_setting"], "method")["recall@1"][["whitening"]]
    return f"at most {recall.max():.4f}", recall.max() < 0.01


@claim("Centring and all-but-the-top give less reciprocity than CSLS", "about 0.23 against 0.276")
def centring_trails(tables: Tables) -> Finding:
    values = methods(tables)["reciprocity"]
    best = values[["centring", "abtt_1", "abtt_3"]].max()
    return f"{best:.3f} against {values['csls']:.3f}", best < values["csls"]


@claim("Mutual proximity's reciprocity lies between centring's and CSLS's", "between")
def mutual_proximity_between(tables: Tables) -> Finding:
    low, middle, high = methods(tables)["reciprocity"][["centring", "mutual_proximity", "csls"]]
    return f"{middle:.3f}, by {low:.3f} and {high:.3f}", low <= middle <= high


@claim(
    "With the most hub mass, inverted softmax gains under a quarter of CSLS's reciprocity",
    "near cosine",
)
def softmax_collapses(tables: Tables) -> Finding:
    gain = gains(tables, "reciprocity").loc[hub_mass(tables).idxmax()]
    softmax, corrected = gain[["inverted_softmax", "csls"]]
    return f"{softmax:+.3f} against {corrected:+.3f}", softmax < corrected / 4


@claim("The encoder with the most hub mass has the largest gap closure", "78%")
def gap_closure_follows_hubs(tables: Tables) -> Finding:
    closure = by_model(tables, "gap_closure")["csls"].astype(float)
    own = closure[hub_mass(tables).idxmax()]
    return f"{own:.0%}; the largest is {closure.max():.0%}", own == closure.max()


@claim("Encoders with more hub mass gain relatively more Recall@1", "gains of 9% to 29%")
def gain_follows_hubs(tables: Tables) -> Finding:
    relative = gains(tables, "recall@1")["csls"] / by_model(tables, "recall@1")["cosine"]
    agreement = relative.corr(hub_mass(tables), method="spearman")
    text = f"{relative.min():.0%} to {relative.max():.0%}; rank correlation {agreement:+.2f}"
    return text, agreement > 0


@claim("CSLS works as a layer on an index: each keeps over half the Recall@1 gain", "not measured")
def works_on_indexes(tables: Tables) -> Finding:
    least = tables["indexes"]["recall@1_kept"].astype(float).min()
    return f"at least {least:.0%}", least > 0.5


@claim("The gain in reciprocity is largest at k = 1", "+0.136")
def smallest_k_is_best(tables: Tables) -> Finding:
    gain = paper_setting(tables["sweep"], "k")["reciprocity_gain"]
    return f"{gain.max():+.3f} at k = {gain.idxmax()}", gain.idxmax() == 1


@claim("Recall@1 stays within 0.01 from k = 5 up", "flat")
def recall_is_flat(tables: Tables) -> Finding:
    gain = paper_setting(tables["sweep"], "k")["recall@1_gain"].loc[5:]
    return f"within {gain.max() - gain.min():.3f}", gain.max() - gain.min() < 0.01


@claim("Removing 250 hubs, not 5, moves reciprocity by under 0.01", "at most 0.007")
def removal_is_flat(tables: Tables) -> Finding:
    values = tables["ablation"].set_index(["model", "removed"])["without_hubs"].unstack()
    change = values[250] - values[5]
    return f"{change.min():+.3f} to {change.max():+.3f}", change.abs().max() < 0.01


@claim("Removing hubs beats removing rows at random, at every level", "throughout")
def removal_beats_random(tables: Tables) -> Finding:
    table = tables["ablation"].query("removed > 0")
    better = table["without_hubs"] > table["without_random"]
    return share(better), all(better)


@claim("Reciprocity falls as hub mass rises", "r = -0.69")
def hubs_predict(tables: Tables) -> Finding:
    return clearly_negative(*correlation(tables, "reciprocity", "hub_mass"))


@claim("It does so more strongly after CSLS", "r = -0.84")
def hubs_predict_after_csls(tables: Tables) -> Finding:
    r = correlation(tables, "csls_reciprocity", "hub_mass")["r"]
    return f"r = {r:+.2f}", r < correlation(tables, "reciprocity", "hub_mass")["r"]


@claim("It does so with drift, dimension and byte ratio held fixed", "r = -0.755")
def hubs_predict_controlled(tables: Tables) -> Finding:
    return clearly_negative(*predictor(tables, "hub_mass")[["controlled_r", "controlled_p"]])


@claim("Hub mass is the dominant predictor", "dominant")
def hubs_dominate(tables: Tables) -> Finding:
    own = predictor(tables, "hub_mass")["dominance_share"]
    return f"{own:.0%} of R²", own == tables["predictors"]["dominance_share"].max()


@claim("Its coefficient is negative and significant in every fit", "at worst p = 0.038")
def hubs_are_robust(tables: Tables) -> Finding:
    table = fits(tables, "hub_mass")
    held = all(table["coefficient"] < 0) and all(table["p"] < SIGNIFICANT)
    return f"at worst {p_value(table['p'].max())}", held


@claim("Its variance inflation factor is under 5", "1.52")
def hubs_are_not_collinear(tables: Tables) -> Finding:
    inflation = predictor(tables, "hub_mass")["vif"]
    return f"{inflation:.2f}", inflation < 5


@claim("Anisotropy alone does not predict reciprocity", "r = +0.01")
def anisotropy_alone(tables: Tables) -> Finding:
    r, p = correlation(tables, "reciprocity", "anisotropy")
    return f"r = {r:+.2f}, {p_value(p)}", p >= SIGNIFICANT


@claim("Nor does it beside the other predictors", "partial R² 0.003")
def anisotropy_jointly(tables: Tables) -> Finding:
    partial, p = predictor(tables, "anisotropy")["partial_r2"], fits(tables, "anisotropy").p["ols"]
    return f"{partial:.3f}, {p_value(p)}", p >= SIGNIFICANT


@claim("Hub mass and anisotropy are uncorrelated, however defined", "r from -0.09 to +0.18")
def constructs_are_independent(tables: Tables) -> Finding:
    table = tables["definitions"]
    return f"{table['r'].min():+.2f} to {table['r'].max():+.2f}", all(table["p"] >= SIGNIFICANT)


@claim("Anisotropy falls as centroid drift rises", "r = -0.84")
def anisotropy_opposes_drift(tables: Tables) -> Finding:
    return clearly_negative(*correlation(tables, "anisotropy", "centroid_drift"))


@claim("Dimension matters in least squares, but not with mixed effects", "p = 0.012, then 0.626")
def dimension_is_absorbed(tables: Tables) -> Finding:
    plain, mixed = fits(tables, "dimension")["p"][["ols", "mixed_effects"]]
    return f"{p_value(plain)}, then {p_value(mixed)}", plain < SIGNIFICANT <= mixed


@claim("Byte ratio matters with mixed effects", "p = 0.001")
def byte_ratio_matters(tables: Tables) -> Finding:
    p = fits(tables, "byte_ratio")["p"]["mixed_effects"]
    return p_value(p), p < SIGNIFICANT


@claim("CSLS keeps the order of easy and hard settings (r over 0.9)", "nearly the same order")
def order_is_kept(tables: Tables) -> Finding:
    r = correlation(tables, "reciprocity", "csls_reciprocity")["r"]
    return f"r = {r:+.2f}", r > 0.9


@claim("Hi-Bn is the easiest pair for most encoders", "4 of 5")
def relatives_are_easiest(tables: Tables) -> Finding:
    values = tables["geometry"].set_index(["model", "pair"])["reciprocity"].unstack()
    easiest = values["hi-bn"] == values.max(axis=1)
    return share(easiest), easiest.mean() > 0.5


@claim("Removing 100 hubs moves the typology gap by under 0.01", "at most 0.002")
def typology_survives_removal(tables: Tables) -> Finding:
    change = (tables["typology"]["without_hubs"] - tables["typology"]["cosine"]).abs().max()
    return f"at most {change:.3f}", change < 0.01


@claim("Under CSLS the typology gap is negative for every encoder", "5 of 5; cosine 3 of 5")
def typology_turns_negative(tables: Tables) -> Finding:
    negative = tables["typology"][["cosine", "csls"]] < 0
    return f"{share(negative['csls'])}; cosine {share(negative['cosine'])}", all(negative["csls"])


@claim(
    "No feature of the text marks hubs in the same direction for most encoders",
    "4 of 15 tests significant",
)
def content_is_irrelevant(tables: Tables) -> Finding:
    table = tables["hub_content"]
    significant, higher = table["p"] < SIGNIFICANT, table["hub_mean"] > table["other_mean"]
    agreeing = [(significant & side).groupby(table["feature"]).mean() for side in (higher, ~higher)]
    return f"{share(significant)} tests significant", pd.concat(agreeing).max() <= 0.5
