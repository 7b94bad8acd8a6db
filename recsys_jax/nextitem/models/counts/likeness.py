"""How alike products are described: the cosine of their words, and of their runs of letters.

No table of pairs is made. A cart finds its lookalikes through the products that each term lists.
The settings for text were tried on Online Retail UK, in weeks before those that `retention` tests.

Shapes: C carts, M candidates a cart, V items, T terms. Words are the first half of the terms.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_jax.nextitem.models import sparse_rows
from recsys_jax.nextitem.models.counts.shelf import Shelf
from recsys_jax.nextitem.models.sparse_rows import largest, sparse_from_arrays, sparse_to_arrays

_HALF = 1 << 19
_MOST_TERMS = (16, 48)  # The words, and the runs of letters, that are kept of a product.
_CELL_CHARACTERS, _CHARACTERS = 120, 240
_SAMPLE = _AT_ONCE = 30_000
_ASKING_TERMS, _LISTED_BY_A_TERM = 24, 200
_CARTS_AT_ONCE = 32
_SYLLABLE = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}])"


@dataclasses.dataclass(frozen=True, eq=False)
class Likeness:
    vectors: sparse.csr_array  # [V, T]: TF-IDF, with each half of a row of length 1
    frequency: sparse.csr_array  # [1, T]: the share of the first list's products with each term
    shelf: Shelf | None  # None if the ids say nothing

    @classmethod
    def of(cls, products: pa.Table) -> "Likeness | None":
        """`products` has a row for each item. None if it describes none of them."""
        if not len(texts := _texts(products).drop_null()):
            return None
        terms = sparse.hstack(_terms(texts[:: -(-len(texts) // _SAMPLE)]), "csr")
        shares = np.bincount(terms.indices, minlength=2 * _HALF) / terms.shape[0]
        nothing = sparse.csr_array((0, 2 * _HALF), dtype=np.float32)
        frequency = sparse.csr_array(shares[None], dtype=np.float32)
        texts_only = cls(nothing, frequency, None).updated(products)
        return dataclasses.replace(texts_only, shelf=Shelf.of(products["item"]))

    def updated(self, products: pa.Table) -> "Likeness":
        """Further rows add items, and an empty row leaves its item as it was.

        A term's weight stays what it was in training, so no product changes another's likeness.
        """
        texts, known = _texts(products), self.vectors.shape[0]
        given, texts = np.flatnonzero(texts.is_valid()), texts.drop_null()
        parts = [self._vectors(texts[at : at + _AT_ONCE]) for at in range(0, len(texts), _AT_ONCE)]
        blank = sparse.csr_array((1, 2 * _HALF), dtype=np.float32)
        rows = np.minimum(np.arange(len(products)), known)
        rows[given] = known + 1 + np.arange(len(given))
        vectors = sparse.vstack([self.vectors, blank, *parts], "csr")[rows]
        shelf = self.shelf and self.shelf.updated(products["item"])
        return Likeness(vectors, self.frequency, shelf)

    def _vectors(self, texts: pa.Array) -> sparse.csr_array:
        least, halves = self.frequency.data.min(), []
        shares = self.frequency.toarray().reshape(2, _HALF)
        for terms, share, most in zip(_terms(texts), shares, _MOST_TERMS, strict=True):
            terms.data = 1 - np.log(share[terms.indices] + least, dtype=np.float32)
            kept = largest(terms, most)
            kept.data /= np.repeat(np.sqrt((kept * kept).sum(axis=1)), np.diff(kept.indptr))
            kept.data[:] = kept.data.astype(np.float16)  # As it is stored.
            halves.append(kept)
        return sparse.hstack(halves, "csr")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Likeness":
        widened = {**arrays, "vectors/data": arrays["vectors/data"].astype(np.float32)}
        vectors, frequency = (sparse_from_arrays(n, widened) for n in ("vectors", "frequency"))
        return cls(vectors, frequency, Shelf(arrays["ids"]) if "ids" in arrays else None)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            **sparse_to_arrays("vectors", self.vectors),
            "vectors/data": self.vectors.data.astype(np.float16),
            **sparse_to_arrays("frequency", self.frequency),
            **({"ids": self.shelf.ids} if self.shelf else {}),
        }

    @functools.cached_property
    def _products_of_terms(self) -> sparse.csr_array:
        """[T, V]. A common term lists only those products in which it weighs most."""
        whole = self.vectors.T.tocsr()
        used = np.flatnonzero(np.diff(whole.indptr))
        kept, lengths = largest(whole[used], _LISTED_BY_A_TERM), np.zeros(2 * _HALF, int)
        lengths[used] = np.diff(kept.indptr)
        return sparse_rows.from_rows(kept.data, kept.indices, lengths, whole.shape[1])

    def text_of(self, carts: sparse.csr_array) -> sparse.csr_array:
        """[C, T]: the sum of the items' vectors, by their weights in `carts` [C, V]."""
        rows = self.vectors[carts.indices]
        rows.data *= np.repeat(carts.data, np.diff(rows.indptr))
        parts = rows.data, rows.indices, rows.indptr[carts.indptr]
        summed = sparse.csr_array(parts, shape=(carts.shape[0], 2 * _HALF))
        summed.sum_duplicates()  # A matrix product would clear an array of all terms each time.
        return summed

    def lookalikes(self, texts: sparse.csr_array, most: int) -> sparse.csr_array:
        """[C, V]: the products most like each of `texts` [C, T], with about twice their cosine."""
        return largest(largest(texts, _ASKING_TERMS) @ self._products_of_terms, most, rough=True)

    def cosines(self, texts: Sequence[sparse.csr_array], items: np.ndarray) -> np.ndarray:
        """[2 * texts, C, M]: of `items` [C, M] with each cart's texts, by words and by letters."""
        found = np.empty((*items.shape, 2 * len(texts)), np.float32)
        place, stacked = np.zeros(2 * _HALF, np.int32), sparse.vstack(texts, "csr")
        for start in range(0, len(items), _CARTS_AT_ONCE):
            carts = np.arange(start, min(start + _CARTS_AT_ONCE, len(items)))
            own = stacked[(carts[:, None] + len(items) * np.arange(len(texts))).ravel()]
            cart, text = np.divmod(sparse_rows.row_of_entries(own), len(texts))
            # The texts are laid out densely, over just the terms that they have.
            terms = np.unique(own.indices)
            place[terms], width = np.arange(1, len(terms) + 1), len(terms) + 1
            dense = np.zeros((len(carts) * width, found.shape[2]), np.float32)
            dense[cart * width + place[own.indices], 2 * text + (own.indices >= _HALF)] = own.data
            rows = self.vectors[np.maximum(items[carts], 0).ravel()]
            first = np.arange(len(carts), dtype=np.int32) * width
            columns = place[rows.indices] + np.repeat(
                first, np.diff(rows.indptr[:: items.shape[1]])
            )
            blocks = sparse.csr_array(
                (rows.data, columns, rows.indptr), (rows.shape[0], len(dense))
            )
            found[carts] = (blocks @ dense).reshape(len(carts), *found.shape[1:])
            place[terms] = 0
        return np.moveaxis(found, -1, 0)


def _texts(products: pa.Table) -> pa.Array:
    """Each row's words in lower case, or null."""
    columns = [one for name, one in zip(products.column_names, products.columns) if name != "item"]  # noqa: B905
    cells = [pc.utf8_slice_codeunits(one, 0, _CELL_CHARACTERS).fill_null("") for one in columns]
    text = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*cells, " "), 0, _CHARACTERS)
    text = pc.utf8_lower(pc.utf8_normalize(text.combine_chunks(), "NFKC"))
    text = pc.utf8_trim(pc.replace_substring_regex(text, r"[^\pL\pM\pN]+", " "), " ")
    return pc.if_else(pc.equal(text, ""), None, text)


def _terms(texts: pa.Array) -> list[sparse.csr_array]:
    """Which words each text has, and which runs of four letters.

    In scripts of syllables a sign counts as a word, and as two letters.
    """
    from sklearn.feature_extraction.text import HashingVectorizer

    def hashed(sign: str, **how: object) -> sparse.csr_array:
        common = {"n_features": _HALF, "lowercase": False, "norm": None, "alternate_sign": False}
        spaced = pc.replace_substring_regex(texts, _SYLLABLE, sign).to_pylist()
        return sparse.csr_array(HashingVectorizer(**common, **how).transform(spaced))

    return [
        hashed(r" \1 ", token_pattern=r"\S+"),
        hashed(r"\1_", analyzer="char_wb", ngram_range=(4, 4)),
    ]
