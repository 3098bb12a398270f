"""Topic models: describing each text as a mixture of a few themes."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...errors import FormulaError, verb
from ...formula.table import Table
from ...formula.unsupervised import Topics
from ...inference.printed import Printed
from ...numerics.rows import Array
from ...report import summary as summaries
from .rows import Rows, check_request, read_variables

PRINTED_WORDS = 8


@dataclass(frozen=True, eq=False, repr=False)
class TopicModel(Printed, Topics):
    """The topics of a column of text. `plot()` draws each one's heaviest "words".

    Attributes
    ----------
    shares
        Each text's share of each topic. A text's shares sum to one.
    """

    _rows: Rows

    @property
    def shares(self) -> pd.DataFrame:
        return self._by_topic(self._rows.x).set_axis(self._rows.design.index)

    def predict(self, new: Any) -> pd.DataFrame:
        """The shares of new texts, in the topics that were already found.

        Parameters
        ----------
        new
            A frame with the formula's column of text.
        """
        return self._rows.applied(new, self._by_topic)

    def _by_topic(self, shares: Array) -> pd.DataFrame:
        return pd.DataFrame(shares, columns=self.weights.columns, copy=True)

    def summary(self) -> summaries.Summary:
        words = self.top_words(PRINTED_WORDS)
        table = pd.DataFrame(
            {
                "Mean share": self.shares.mean(),
                "Heaviest words": words.apply(lambda column: " ".join(column).strip()),
            }
        )
        facts = {"Vocabulary": len(self.weights)}
        if unknown := int((self._rows.x == 1 / len(table)).all(axis=1).sum()):
            facts["Texts with no known word, given equal shares"] = unknown
        return self._rows.summary("Topics", table, "Topic", facts)


@verb
def topics(formula: str, data: Any, k: int = 10, *, stop_words: bool = True) -> TopicModel:
    """What are these texts about?

    A topic is a set of words that tend to appear together, and each text is a mixture of topics.
    They come from a non-negative factorisation of the tf-idf matrix.

    Parameters
    ----------
    formula
        "~ column", which holds one text in each row.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    k
        The number of topics.
    stop_words
        Whether to leave out common English words, such as "the".

    Examples
    --------
    >>> el.topics("~ ad", el.lab.job_ads(), k=3).shares.shape
    (600, 3)
    """
    check_request(formula, k, 2)
    if not isinstance(stop_words, bool):
        raise FormulaError(f"stop_words is True or False, not {stop_words!r}.")
    table = Table(data)
    model = read_variables(formula, table, None, "~ text")
    columns = list(model.used_by(model.terms["treatments"]))
    if len(columns) != 1:
        raise FormulaError("Name one column of text, as in '~ text'. Join several in the data.")
    term = f"topics({columns[0]}, k={k}, stop.words={str(stop_words).upper()})"
    design = Rows.of(f"~ {term}", table, None).design
    return TopicModel(**vars(design.learned_terms[term]), _rows=Rows(formula, design))
