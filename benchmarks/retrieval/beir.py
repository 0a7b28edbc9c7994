"""A folder in BEIR's layout: corpus.jsonl, queries.jsonl and qrels/SPLIT.tsv."""

from __future__ import annotations

import json
import logging
import re
from pathlib import Path
from typing import NamedTuple

from ..corpus import few, read_table

log = logging.getLogger(__name__)

_WHOLE = re.compile(r"[-+]?\d{1,9}([.,]00?)?([eE]\+?0?\d)?")  # 1,000 may be a thousand

Grades = dict[int, int]  # a query's right rows of the stored side, and how right each is


class Texts(NamedTuple):
    documents: list[str]
    queries: list[str]
    gold: list[Grades]
    unlabelled: list[str]


def read_texts(path: Path) -> dict[str, str]:
    """By id. A title goes before its text."""
    texts: dict[str, str] = {}
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                id_, text = str(record["_id"]), f"{record.get('title') or ''} {record['text']}"
            except (KeyError, TypeError, ValueError):
                raise ValueError(
                    f'{path}: line {number} is not a JSON object with "_id" and "text"'
                ) from None
            if texts.setdefault(id_, text.strip()) != text.strip():
                raise ValueError(f"{path}: line {number} gives the id {id_!r} a second text")
    return texts


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    """Each query's right documents with their grades. A grade below 1 means not relevant."""
    table = read_table(path)
    table.header[:] = ["-".join(name.replace("_", " ").split()) for name in table.header]
    judged: dict[tuple[str, str], int] = {}
    for line, (query, document, score) in table.select(["query-id", "corpus-id", "score"]):
        if not _WHOLE.fullmatch(score):
            raise ValueError(f"{path}: the score on line {line} is {score!r}, not a whole number")
        grade = int(float(score.replace(",", ".")))
        if judged.setdefault((query, document), grade) != grade:
            raise ValueError(f"{path}: line {line} gives {query!r} and {document!r} a second score")
    qrels: dict[str, dict[str, int]] = {}
    for (query, document), grade in judged.items():
        if grade > 0:
            qrels.setdefault(query, {})[document] = grade
    return qrels


def read_folder(folder: Path, split: str = "test") -> Texts:
    """A query that the split does not label is unlabelled traffic."""
    path = folder / "qrels" / f"{split}.tsv"
    qrels = read_qrels(path)
    documents, queries = read_texts(folder / "corpus.jsonl"), read_texts(folder / "queries.jsonl")
    rows = {id_: row for row, id_ in enumerate(documents)}
    unknown = [id_ for id_ in qrels if id_ not in queries]
    unknown += [id_ for grades in qrels.values() for id_ in grades if id_ not in rows]
    if unknown:  # some of BEIR's own sets have a few
        log.warning("%s: left out %d id(s) that have no text: %s", path, len(unknown), few(unknown))
    gold = {
        query: {rows[id_]: grade for id_, grade in qrels.get(query, {}).items() if id_ in rows}
        for query in queries
    }
    if not any(gold.values()):
        raise ValueError(f"{path} labels no query of queries.jsonl with a document of corpus.jsonl")
    return Texts(
        list(documents.values()),
        [text for id_, text in queries.items() if gold[id_]],
        [grades for grades in gold.values() if grades],
        [text for id_, text in queries.items() if not gold[id_]],
    )
