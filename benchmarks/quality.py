"""The measurements behind the guides on references, methods and compressed indexes.

python -m benchmarks.quality cldr.tsv --models NAME... [--questions FILE --sentences FILE]
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from csls_rerank import CSLS, CSLSIndex, InvertedSoftmax, Method, Sinkhorn, compute_penalties, tune

from .corpus import aligned_columns, read_table
from .encoding import MINILM, encode

PAIRS = [("en", "bn"), ("en", "hi"), ("en", "ar"), ("hi", "bn")]
METHODS: dict[str, Method] = {
    "CSLS": CSLS(),
    "InvertedSoftmax": InvertedSoftmax(),
    "Sinkhorn": Sinkhorn(),
}
LABELLED = 300
COMPRESSED = [
    "SQ4",
    "PQ16np",
    "PQ64x4fs",
    "OPQ32,PQ32x4np",
    "IVF8,PQ32x4np",
    "IVF8,PQ64x4fs",
    "HNSW16,SQ8",
    "HNSW16,PQ16np",
    "RaBitQ",
    "RaBitQfs",
    "IVF8,RaBitQ",
    "HNSW16,RaBitQ",
]
Sides = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    stored: np.ndarray
    reference: np.ndarray | str
    queries: np.ndarray
    gold: np.ndarray

    def recall(self, method: Method | None = None) -> float:
        penalties = compute_penalties(self.stored, self.reference, method) if method else 0
        return 100 * float(
            ((2 * self.queries @ self.stored.T - penalties).argmax(axis=1) == self.gold).mean()
        )

    def gains(self, tuned: bool = True) -> dict[str, float]:
        """In Recall@1 points. With `tuned`, on the queries that `tune` did not see."""
        methods, unseen = METHODS, self
        if tuned:
            report = tune(
                self.stored, self.reference, self.queries[:LABELLED], self.gold[:LABELLED]
            )
            methods = methods | {"tune": report.method}
            unseen = self._replace(queries=self.queries[LABELLED:], gold=self.gold[LABELLED:])
        cosine = unseen.recall()
        return {name: unseen.recall(method) - cosine for name, method in methods.items()}


def matching(sides: Sides) -> Task:
    return Task(sides[1], sides[0], sides[0], np.arange(len(sides[0])))


def live(sides: Sides, seed: int) -> Task:
    """The reference is other queries, whose answers are not stored."""
    rows, others = np.array_split(np.random.default_rng(seed).permutation(len(sides[0])), 2)
    return Task(sides[1][rows], sides[0][others], sides[0][rows], np.arange(len(rows)))


def skewed(sides: Sides, seed: int) -> Task:
    """A tenth of the items get all the traffic, in the log and afterwards."""
    random = np.random.default_rng(seed)
    popular = random.choice(len(sides[0]), len(sides[0]) // 10, replace=False)
    log, asked = (random.choice(popular, 1000) for _ in range(2))
    return Task(sides[1], sides[0][log], sides[0][asked], asked)


def print_table(title: str, rows: dict[str, list[dict[str, float]]]) -> None:
    """Each cell is a mean, with the worst case in brackets."""
    names = list(dict.fromkeys(name for results in rows.values() for name in results[0]))
    print(f"\n| {title} | sets | {' | '.join(names)} |\n|{' --- |' * (len(names) + 2)}")
    for label, results in rows.items():
        columns = ([result[name] for result in results if name in result] for name in names)
        cells = (
            f"{np.mean(values):+.2f} ({min(values):+.1f})" if values else "" for values in columns
        )
        print(f"| {label} | {len(results)} | {' | '.join(cells)} |", flush=True)


def methods_table(translations: list[Sides], hard: list[Task], questions: list[Task]) -> None:
    rows = {
        "The queries are the reference": [
            matching(sides).gains(tuned=False) for sides in translations
        ],
        "Other queries": [task.gains() for task in hard],
        "Skewed log": [skewed(sides, seed).gains() for seed, sides in enumerate(translations)],
        "Question to sentence": [task.gains() for task in questions],
    }
    print_table("Setting", {label: results for label, results in rows.items() if results})


def reference_table(hard: list[Task]) -> None:
    rows: dict[str, list[dict[str, float]]] = defaultdict(list)
    for task in hard:
        for size in (10, 30, 100, 300, len(task.reference)):
            rows[f"{size} queries"].append(
                task._replace(reference=task.reference[:size]).gains(tuned=False)
            )
        rows['`"self"`'].append(task._replace(reference="self").gains(tuned=False))
    print_table("Reference", rows)


def compressed_table(tasks: list[Task]) -> None:
    rows: dict[str, list[dict[str, float]]] = defaultdict(list)
    for factory in ["Flat", *COMPRESSED]:
        for task in tasks:
            index = faiss.index_factory(task.stored.shape[1], factory)
            if factory.startswith("OPQ"):
                faiss.downcast_VectorTransform(index.chain.at(0)).niter = 2
            index.train(task.stored)
            index.add(task.stored)
            if "IVF" in factory:
                index.nprobe = index.nlist
            if "HNSW" in factory:
                index.hnsw.efSearch = 128
            own, plain, rescored = (
                100 * float((each.search(task.queries, 1)[1][:, 0] == task.gold).mean())
                for each in (
                    index,
                    CSLSIndex(index, task.reference),
                    CSLSIndex(index, task.reference, vectors=task.stored),
                )
            )
            rows[f"`{factory}`"].append(
                {"without `vectors=`": plain - own, "with `vectors=`": rescored - own}
            )
    print_table("Index", rows)


def question_tasks(
    questions: Path, sentences: Path, embed: Callable[[list[str]], np.ndarray]
) -> Iterator[Task]:
    """XQuAD-R: a third of the questions are the log. A question's answer is one sentence of all."""
    pool = aligned_columns(read_table(sentences), ["text", "lang", "sentence_id"])
    languages, vectors = sorted(set(pool["lang"])), embed(pool["text"])
    asked = aligned_columns(
        read_table(questions), [*languages, *(f"{name}_sentence_id" for name in languages)]
    )
    for source, target in [*permutations(languages, 2), *zip(languages, languages, strict=True)]:
        rows = np.flatnonzero(np.array(pool["lang"]) == target)
        place = {pool["sentence_id"][row]: number for number, row in enumerate(rows)}
        gold = np.array([place[id_] for id_ in asked[f"{target}_sentence_id"]])
        queries = embed(asked[source])
        log, later = np.split(np.random.default_rng(0).permutation(len(gold)), [len(gold) // 3])
        yield Task(vectors[rows], queries[log], queries[later], gold[later])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="aligned en, bn, hi and ar columns")
    parser.add_argument("--models", nargs="+", default=[MINILM])
    parser.add_argument("--questions", type=Path, help="en, hi, ar and en_sentence_id, ... columns")
    parser.add_argument("--sentences", type=Path, help="text, lang and sentence_id columns")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--only", choices=["methods", "reference", "compressed"])
    options = parser.parse_args()

    texts = aligned_columns(read_table(options.corpus), ["en", "bn", "hi", "ar"])
    translations: list[Sides] = []
    for model in options.models:
        vectors = {
            name: encode(column, model, bfloat16=options.bfloat16) for name, column in texts.items()
        }
        translations += [(vectors[a], vectors[b]) for pair in PAIRS for a, b in (pair, pair[::-1])]
    hard = [
        task
        for seed in range(3)
        for sides in translations
        if (task := live(sides, seed)).recall() < 60
    ]
    questions: list[Task] = []
    for model in options.models[:2] if options.questions else []:
        embed = partial(encode, model=model, bfloat16=options.bfloat16)
        questions += question_tasks(options.questions, options.sentences, embed)
    if options.only in (None, "methods"):
        methods_table(translations, hard, questions)
    if options.only in (None, "reference"):
        reference_table(hard)
    if options.only in (None, "compressed"):
        compressed_table([live(sides, 0) for sides in translations[:8]])


if __name__ == "__main__":
    main()
