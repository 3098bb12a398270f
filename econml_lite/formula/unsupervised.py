"""Terms that summarise variables without looking at the outcome: pca(), kmeans() and topics().

Each is learned once, on every row where its own inputs are present, and is replayed on new rows.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import check_count, plural, suggestion
from ..numerics.matrix import check_memory
from ..numerics.rows import Array, means, side_by_side
from ..numerics.threads import one_thread
from ..report.drawn import DrawnByKind, Painter
from .syntax import parse_expression
from .values import Basis, Factor, Memory, Misuse, Value, flag, is_column, numbers, spell, whole

MAX_K = 1000
MAX_WORDS = 5000
DRAWN_WORDS = 10
STARTS = 10
ROWS_FOR_STARTS = 20_000


class LearnedTerm(DrawnByKind):
    """What a term learned. It prints as a table."""

    def to_frame(self) -> pd.DataFrame:
        """The loadings, the centres or the heaviest words, in full."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.to_frame().to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.4g}".format)


class _ByTerm(dict[str, Any]):
    """Finds a term however it is spaced."""

    def __missing__(self, text: str) -> Any:
        if (key := parse_expression(str(text)).text) not in self:
            raise KeyError(f"{text} is not a learned term. {suggestion(text, self)}")
        return self[key]


def learned_terms(state: Mapping[str, Any]) -> dict[str, Any]:
    """The `Components`, `Clusters` and `Topics` in a recipe's state, by the text of their term."""
    return _ByTerm({text: term for text, term in state.items() if isinstance(term, LearnedTerm)})


@dataclass(frozen=True, eq=False)
class Scaling:
    names: Sequence[str]
    centre: Array
    spread: Array

    @classmethod
    def of(cls, names: Sequence[str], x: Array, counts: Array, scale: bool) -> "Scaling":
        varies = np.ptp(x, axis=0) > 0
        if not varies.any():
            raise Misuse("None of these columns varies.")
        centre = np.where(varies, means(x, counts), x[0])
        variances = counts @ (x - centre) ** 2 / (counts.sum() - 1)
        return cls(names, centre, np.where(varies & scale, np.sqrt(variances), 1.0))

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.spread


@dataclass(frozen=True, eq=False, repr=False)
class Components(LearnedTerm):
    """Principal components: their `loadings`, and the share of variance that each `explained`.

    `plot()` draws "scree" or "loadings".
    """

    _scaling: Scaling
    _directions: Array
    _shares: Array  # of every component, kept or not

    @classmethod
    def _of(cls, scaling: Scaling, x: Array, counts: Array, k: int) -> "Components":
        check_memory(len(x), x.shape[1], "pca()")
        directions, shares = principal_directions(scaling(x), counts)
        if (rank := int((shares > 1e-12).sum())) < k:  # the rest would be rounding error
            raise Misuse(f"These columns vary in only {plural(rank, 'direction')}. Lower k.")
        return cls(scaling, directions[:, :k].copy(), shares[:rank])

    def _project(self, x: Array) -> Array:
        return self._scaling(x) @ self._directions

    @property
    def loadings(self) -> pd.DataFrame:
        """Each variable's weight in each component."""
        labels = _numbered(self._directions.shape[1], "component")
        return pd.DataFrame(self._directions, list(self._scaling.names), labels, copy=True)

    @property
    def explained(self) -> pd.Series:
        """Each component's share of the variance."""
        kept = self.loadings.columns
        return pd.Series(self._shares[: len(kept)], kept, name="share of variance", copy=True)

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([self.loadings, self.explained.to_frame().T])

    def _plots(self) -> dict[str, Painter]:
        from ..report.plots import unsupervised as plots

        return {
            "scree": lambda ax: plots.scree(self._shares, len(self.explained), ax),
            "loadings": lambda ax: plots.profiles(self.loadings, "Loading", ax),
        }


def principal_directions(centred: Array, mass: Array) -> tuple[Array, Array]:
    """Every component's loadings, as a column, and its share of the variance; largest first."""
    rows = centred * np.sqrt(mass)[:, None]
    if len(rows) >= rows.shape[1]:
        variances, directions = (each[..., ::-1] for each in np.linalg.eigh(rows.T @ rows))
    else:
        _, lengths, transposed = np.linalg.svd(rows, full_matrices=False)
        variances, directions = lengths**2, transposed.T
    # The largest loading is positive; rounding lets the first of two equals decide.
    largest = np.abs(directions).round(7).argmax(axis=0)
    signs = np.sign(directions[largest, range(len(variances))])
    return directions * signs, variances.clip(min=0) / variances.sum()


@dataclass(frozen=True, eq=False, repr=False)
class Clusters(LearnedTerm):
    """k-means clusters: their `centres`, in the data's units, and their `sizes`.

    `plot()` draws the "centres".
    """

    _scaling: Scaling
    _points: Array
    _counts: Array

    @classmethod
    def _of(cls, scaling: Scaling, x: Array, counts: Array, k: int) -> "Clusters":
        from sklearn.cluster import KMeans

        # Distinct rows in sorted order, so that the random starts ignore the order of the data.
        order = np.lexsort(x.T[::-1])
        x, counts = _rounded(scaling(x[order])), counts[order]
        firsts = np.flatnonzero(np.r_[True, (x[1:] != x[:-1]).any(axis=1)])
        x, counts = x[firsts], np.add.reduceat(counts, firsts)
        if len(x) < k:
            raise Misuse(f"These columns have only {plural(len(x), 'distinct row')}. Lower k.")
        few = slice(None, None, max(len(x) // ROWS_FOR_STARTS, 1))
        with one_thread():  # threads would add up in no fixed order
            best = KMeans(k, n_init=STARTS, random_state=0).fit(x[few], sample_weight=counts[few])
            model = KMeans(k, init=best.cluster_centers_, tol=1e-6).fit(x, sample_weight=counts)
        points = model.cluster_centers_[np.lexsort(model.cluster_centers_.T[::-1])]
        return cls(scaling, points, np.bincount(_nearest(x, points), counts, k))

    def _assign(self, x: Array) -> Array:
        return _nearest(_rounded(self._scaling(x)), self._points)

    @property
    def centres(self) -> pd.DataFrame:
        """Each cluster's means, in the data's units."""
        values = self._scaling.centre + self._scaling.spread * self._points
        return pd.DataFrame(values, _numbered(len(values), "cluster"), list(self._scaling.names))

    @property
    def sizes(self) -> pd.Series:
        """Each cluster's number of rows."""
        return pd.Series(self._counts.astype(int), self.centres.index, name="rows")

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([self.centres, self.sizes], axis=1)

    def _plots(self) -> dict[str, Painter]:
        from ..report.plots import unsupervised as plots

        centres = pd.DataFrame(self._points, self.centres.index, self.centres.columns).T
        is_scaled = bool((self._scaling.spread != 1).any())
        measure = "Centre less the overall mean" + (", in standard deviations" if is_scaled else "")
        return {"centres": lambda ax: plots.profiles(centres, measure, ax)}


def _rounded(x: Array) -> Array:
    """Without the last digits, by which one variable in two units would differ."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 2**30), exponent - 30)


def _nearest(x: Array, points: Array) -> Array:
    from scipy.cluster.vq import vq

    return vq(x, points, check_finite=False)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Topics(LearnedTerm):
    """Topics of a text column: their `top_words()`, and the `weights` of all the words.

    `plot()` draws the heaviest "words".
    """

    _counter: Any  # texts to word counts
    _rarity: Array  # each word's inverse document frequency
    _topics: Array

    @classmethod
    def _of(cls, texts: Sequence[str], counts: Array, k: int, stop_words: bool) -> "Topics":
        """A non-negative factorisation of the tf-idf matrix, in which repeated texts weigh more."""
        from sklearn.decomposition import NMF
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        too_few = Misuse(
            f"{k} topics need at least {k} different texts, and {k} words that occur in more than "
            "one row. Lower k, or use the column as a category."
        )
        counter = CountVectorizer(stop_words="english" if stop_words else None)
        try:
            words = counter.fit_transform(texts)
        except ValueError:  # no words at all
            raise too_few from None
        rows_with = (words > 0).T @ counts
        kept = np.sort(np.argsort(-rows_with, kind="stable")[:MAX_WORDS])
        kept = kept[rows_with[kept] > 1]
        if min(len(kept), len(texts)) < k:
            raise too_few
        rarity = 1 + np.log(counts.sum() / rows_with[kept])
        tf_idf = normalize(words[:, kept].multiply(rarity)).multiply(np.sqrt(counts)[:, None])
        model = NMF(k, init="nndsvda", max_iter=500, random_state=0)
        with warnings.catch_warnings():  # topics that are not quite the best still serve
            warnings.simplefilter("ignore", ConvergenceWarning)
            amounts = model.fit_transform(tf_idf.tocsr())
        is_used = amounts.any(axis=0)
        if np.linalg.matrix_rank(model.components_ * is_used[:, None], rtol=1e-6) < k:
            raise Misuse(f"These texts hold fewer than {k} different topics. Lower k.")
        topics = normalize(model.components_, "l1")
        vocabulary = counter.get_feature_names_out()[kept]
        found = cls(CountVectorizer(vocabulary=vocabulary), rarity, topics)
        sizes = counts @ found._shares_of(texts)
        return replace(found, _topics=topics[np.argsort(-sizes, kind="stable")])

    def _shares_of(self, texts: Sequence[str]) -> Array:
        """The share of each text's words that each topic accounts for; equal if none is known."""
        from scipy.optimize import nnls

        q, r = np.linalg.qr(self._topics.T)
        targets = self._counter.transform(texts) @ (self._rarity[:, None] * q)
        amounts = np.array([nnls(r, target)[0] for target in targets]).reshape(-1, len(r))
        amounts *= self._topics @ (1 / self._rarity)
        amounts[~amounts.any(axis=1)] = 1
        return amounts / amounts.sum(axis=1, keepdims=True)

    @property
    def weights(self) -> pd.DataFrame:
        """Each word's weight in each topic. A topic's weights sum to one."""
        words = pd.Index(self._counter.vocabulary, name="word")
        return pd.DataFrame(self._topics.T, words, _numbered(len(self._topics), "topic"), copy=True)

    def top_words(self, n: int = 10) -> pd.DataFrame:
        """Each topic's heaviest words, as a column.

        Parameters
        ----------
        n
            How many words.
        """
        check_count("n", n, 1)
        top = {topic: pd.Series(words.index) for topic, words in self._heaviest(n).items()}
        frame = pd.DataFrame(top).fillna("")
        return frame.set_axis(_numbered(len(frame), "rank")).rename_axis(columns="topic")

    def to_frame(self) -> pd.DataFrame:
        return self.top_words()

    def _heaviest(self, n: int) -> dict[Any, pd.Series]:
        return {topic: w[w > 0].nlargest(n) for topic, w in self.weights.items()}

    def _plots(self) -> dict[str, Painter]:
        from ..report.plots import unsupervised as plots

        return {"words": lambda ax: plots.top_words(self._heaviest(DRAWN_WORDS), ax)}


def _numbered(k: int, name: str) -> pd.Index:
    return pd.RangeIndex(1, k + 1, name=name)


def _inputs(memory: Memory, values: Sequence[Value]) -> tuple[list[str], Array]:
    """The names and the columns of a call's unnamed arguments."""
    if not values or not all(map(is_column, values)):
        raise Misuse("List columns without quotes and then name k, as in (x1, x2, x3, k = 2).")
    call = parse_expression(memory.key)
    arguments = [arg for arg, tag in zip(call.args, call.tags, strict=True) if not tag]
    names: list[str] = []
    for arg, value in zip(arguments, values, strict=True):
        several = isinstance(value, Basis)
        names += [f"{arg.label}[{s}]" for s in value.labels] if several else [arg.label]
    x = side_by_side(*(v.columns if isinstance(v, Basis) else numbers(v) for v in values))
    if (infinite := np.isinf(x).any(axis=0)).any():
        raise Misuse(f"{names[infinite.argmax()]} is infinite in some rows. Drop or recode them.")
    return names, x


def _learn(
    kind: type[Components | Clusters],
    memory: Memory,
    names: list[str],
    x: Array,
    k: int,
    scale: Value,
) -> Any:
    def learn() -> Components | Clusters:
        complete = ~np.isnan(x).any(axis=1)
        if not complete.any():
            raise Misuse("No row has a value in all of these columns.")
        rows, counts = x[complete], _counts(memory, len(x))[complete]
        return kind._of(Scaling.of(names, rows, counts, flag(scale, "scale")), rows, counts, k)

    return memory.once(learn)


def _counts(memory: Memory, n_stored: int) -> Array:
    return np.ones(n_stored) if memory.counts is None else memory.counts


def pca(memory: Memory, *columns: Value, k: Value = 2, scale: Value = True) -> Basis:
    """The scores on the first k principal components."""
    (names, x), k = _inputs(memory, columns), whole(k, "k", 1, MAX_K)
    if len(names) < max(k, 2):
        raise Misuse(f"This needs at least {max(k, 2)} columns, with commas between them.")
    scores = _learn(Components, memory, names, x, k, scale)._project(x)
    scores[np.isnan(x).any(axis=1)] = np.nan
    return Basis(np.asfortranarray(scores), [str(j + 1) for j in range(k)])


def kmeans(memory: Memory, *columns: Value, k: Value = 5, scale: Value = True) -> Factor:
    """The nearest of k centres, as a category."""
    (names, x), k = _inputs(memory, columns), whole(k, "k", 2, MAX_K)
    clusters, codes = _learn(Clusters, memory, names, x, k, scale), np.full(len(x), -1)
    if (complete := ~np.isnan(x).any(axis=1)).any():
        codes[complete] = clusters._assign(x[complete])
    return Factor(codes, list(range(1, k + 1)))


def topics(memory: Memory, text: Value, k: Value = 10, stop_words: Value = True) -> Basis:
    """The shares of k topics in each row's text. They sum to one."""
    k = whole(k, "k", 2, MAX_K)
    if isinstance(text, np.ndarray) and text.ndim and np.isnan(text).all():
        text = Factor(np.full(len(text), -1), [])  # a column with nothing in it has no type
    if not isinstance(text, Factor):
        raise Misuse("This needs a column of text, named without quotes.")
    texts = {at: spell(text.levels[at]) for at in text.used().tolist()}
    used = sorted(texts, key=texts.__getitem__)
    ordered = [texts[at] for at in used]
    counts = np.bincount(text.codes.astype(int) + 1, _counts(memory, len(text.codes)))[1:][used]
    model = memory.once(lambda: Topics._of(ordered, counts, k, flag(stop_words, "stop.words")))
    check_memory(len(text.codes), k, "topics()")
    shares = np.full((len(text.levels) + 1, k), np.nan)
    shares[used] = model._shares_of(ordered) if used else np.nan
    return Basis(np.asfortranarray(shares[text.codes]), [str(j + 1) for j in range(k)])
