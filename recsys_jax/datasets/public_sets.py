"""The public data sets that `--data` knows by name."""

import dataclasses
import re

from recsys_jax.datasets import RATINGS, SESSIONS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    kind: str
    about: str
    credit: str
    terms: str
    address: str
    file: str  # the publisher's name for the download
    data_files: tuple[str, ...]  # patterns for the files to read, the best first
    sha256: str | None = None  # None for a set that the user supplies
    sha256_is_of_data_file: bool = False
    withheld: str = "needs a log-in"  # why there is no download
    elsewhere: str = ""  # where to turn instead of the address, as the start of a sentence
    keep: tuple[str, ...] = ()  # the recipe, as conditions of --keep


def _movielens(name: str, about: str, data_file: str, sha256: str) -> Entry:
    return Entry(
        name=name,
        kind=RATINGS,
        about=about,
        credit="GroupLens, University of Minnesota",
        terms="for research; no redistribution",
        address=f"https://files.grouplens.org/datasets/movielens/{name}.zip",
        file=f"{name}.zip",
        data_files=(re.escape(data_file),),
        sha256=sha256,
    )


def _konect(name: str, about: str, credit: str, network: str, sha256: str) -> Entry:
    return Entry(
        name=name,
        kind=RATINGS,
        about=about,
        credit=f"{credit}, through KONECT",
        terms="not confirmed: see the network's page at KONECT",
        address=f"http://konect.cc/files/download.tsv.{network}.tar.bz2",
        file=f"download.tsv.{network}.tar.bz2",
        data_files=(rf"out\.{network}",),
        elsewhere=(
            f"KONECT may have closed. Get download.tsv.{network}.tar.bz2 from a mirror, such as "
            "https://downloads.skewed.de/mirror/konect.cc/files/,"
        ),
        sha256=sha256,
    )


PUBLIC_SETS = (
    Entry(
        name="online_retail",
        kind=SESSIONS,
        about="Invoices of a gift retailer, by country",
        credit="Daqing Chen, UCI Machine Learning Repository",
        terms="CC BY 4.0",
        address="https://archive.ics.uci.edu/static/public/352/online+retail.zip",
        file="online+retail.zip",
        data_files=(r"online.?retail\.csv", r"online.?retail\.xlsx"),
        sha256="f5385cbb54bbebf7196389109c6b0621faab0c304e3702548165e71c84aede8b",
        # Invoices without a customer are sorted by stock code, so their order means nothing.
        keep=("Quantity>0", "UnitPrice>0", r"InvoiceNo~^\d", r"StockCode~^\d{5}", "CustomerID!="),
    ),
    Entry(
        name="yoochoose",
        kind=SESSIONS,
        about="The buys of the RecSys Challenge 2015",
        credit="YOOCHOOSE",
        terms="CC BY-NC-ND 4.0",
        address="https://s3-eu-west-1.amazonaws.com/yc-rdata/yoochoose-data.7z",
        file="yoochoose-data.7z",
        data_files=(r"yoochoose-buys\.dat",),
        sha256="0c5c0f5084da2ff703c15d7d72298136e4243806adc3e29eccfa920ce3e24e23",
        sha256_is_of_data_file=True,
    ),
    Entry(
        name="amazon_m2",
        kind=SESSIONS,
        about="Shopping sessions in six locales",
        credit="Amazon, KDD Cup 2023",
        terms="those accepted at the log-in",
        address="https://www.aicrowd.com/challenges/amazon-kdd-cup-23-multilingual-recommendation-challenge",
        file="sessions_train.csv",
        data_files=(r"sessions_train\.csv",),
    ),
    Entry(
        name="otto",
        kind=SESSIONS,
        about="Clicks, carts and orders in a web shop",
        credit="OTTO",
        terms="CC BY 4.0",
        address="https://www.kaggle.com/datasets/otto/recsys-dataset",
        file="otto-recsys-train.jsonl",
        data_files=(r"(otto-recsys-)?train\.jsonl",),
    ),
    _movielens(
        "ml-100k",
        "MovieLens, 100,000 film ratings",
        "u.data",
        "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    ),
    _movielens(
        "ml-1m",
        "MovieLens, 1 million film ratings",
        "ratings.dat",
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    ),
    _movielens(
        "ml-10m",
        "MovieLens, 10 million film ratings",
        "ratings.dat",
        "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    ),
    Entry(
        name="epinions",
        kind=RATINGS,
        about="664,824 product ratings",
        credit="Massa and Avesani, through Cornac",
        terms="unknown",
        address="https://static.preferred.ai/cornac/datasets/epinions/ratings_data.zip",
        file="ratings_data.zip",
        data_files=(r"ratings_data\.txt",),
        sha256="6da14f79369cf882911a271efd5f4575bc4292d0497ccf3190b6421a6d198e42",
        sha256_is_of_data_file=True,
    ),
    _konect(
        "amazon",
        "Product ratings by 2.1 million users",
        "Amazon's reviewers",
        "amazon-ratings",
        "e0c739d04c554aa06f132f19575fc8c1e75894afd12662f34e0b10543c25849e",
    ),
    _konect(
        "dating",
        "17 million ratings of dating profiles",
        "Libimseti.cz",
        "libimseti",
        "2236164dc1c72d81e952d6435a550aaaaebada65c8679e6a0be6d456ebcc4bf5",
    ),
    Entry(
        name="netflix",
        kind=RATINGS,
        about="The Netflix Prize, 100 million film ratings",
        credit="Netflix",
        terms="those accepted at the log-in",
        address="https://www.kaggle.com/datasets/netflix-inc/netflix-prize-data",
        file="netflix-prize-data.zip",
        data_files=(r"combined_data_\d+\.txt", r"mv_\d+\.txt", r"training_set\.tar"),
    ),
    Entry(
        name="yahoo_movies",
        kind=RATINGS,
        about="Yahoo! Movies ratings (Webscope R4)",
        credit="Yahoo Webscope",
        terms="those of the application",
        address="https://webscope.sandbox.yahoo.com/ (closed)",
        file="ydata-ymovies-user-movie-ratings-train-v1_0.txt",
        data_files=(r"ydata-ymovies-user-movie-ratings-.*\.txt",),
        withheld="came from Yahoo's Webscope, which has closed",
        elsewhere="Take it from a copy of Webscope R4 that you or your institution were granted,",
    ),
)


def entry_named(name: str) -> Entry | None:
    """Whatever the case, with hyphen, space or underscore."""
    by_key = {re.sub(r"[-_ ]", "", entry.name): entry for entry in PUBLIC_SETS}
    return by_key.get(re.sub(r"[-_ ]", "", name.lower()))


def names() -> str:
    return ", ".join(entry.name for entry in PUBLIC_SETS)
