"""Are hubs shorter, more general or more abstract than other texts?"""

from __future__ import annotations

import logging

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from benchmarks.paper.lexicon import token_count, word_count
from benchmarks.paper.retrieval import in_degrees, top_hubs
from benchmarks.paper.study import Encoder, NotApplicableError, Setting, Study, Tables

log = logging.getLogger(__name__)


def hub_mask(study: Study, encoder: Encoder, language: str) -> np.ndarray:
    """The 1% of a language's rows most retrieved by the languages that it is paired with."""
    others = [other for pair in study.pairs if language in pair for other in set(pair) - {language}]
    degrees = np.sum(
        [
            in_degrees(Setting(encoder, (other, language), study.seed).tasks()[0])
            for other in others
        ],
        axis=0,
    )
    return np.isin(np.arange(study.rows), top_hubs(degrees))


def run(study: Study) -> Tables:
    if not study.texts:
        raise NotApplicableError("it needs the texts; pass --corpus")
    # WordNet and the usual concreteness norms are English.
    paired = [language for pair in study.pairs for language in pair]
    language = next((name for name in paired if name in ("en", "eng", "english")), paired[0])
    texts = study.texts[language]
    shared = {name: feature(texts) for name, feature in study.word_features.items()}
    rows = []
    for encoder in study.encoders:
        if encoder.has_tokenizer:
            length = {"token_length": token_count(encoder.name)(texts)}
        else:
            length = {"word_length": word_count(texts)}
        is_hub = hub_mask(study, encoder, language)
        for name, values in (length | shared).items():
            hubs, others = (values[group & ~np.isnan(values)] for group in (is_hub, ~is_hub))
            if not (len(hubs) and len(others)):
                log.warning("no %s for the %s hubs of %s", name, language, encoder.name)
                continue
            rows.append(
                {
                    "model": encoder.name,
                    "language": language,
                    "feature": name,
                    "hubs": len(hubs),
                    "hub_mean": hubs.mean(),
                    "other_mean": others.mean(),
                    "p": mannwhitneyu(hubs, others).pvalue,
                }
            )
    return {"hub_content": pd.DataFrame(rows)}
