"""The command `econml-lite FORMULA DATA`, which prints the table that Python would.

`econml-lite --download FOLDER` fetches the data sets for use offline.
"""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .errors import DataError, FormulaError, listing
from .inference.variances.choice import NAMES as VARIANCES
from .methods.display.table import table
from .methods.verbs import METHODS, fit
from .numerics.progress import progress
from .reading import downloads
from .reading.catalogue import entries
from .reading.datasets import data_path
from .report.grid import ENDINGS, check_ending

_FOR_THE_TABLE = ("stages", "controls", "stars", "digits")


def _count_or_column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _numbers(text: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 0.5 or 0.1,0.5,0.9") from None


def _rule_or_numbers(text: str) -> str | float | tuple[float, ...]:
    if text.isalpha():
        return text
    numbers = _numbers(text)
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def _download_parser() -> argparse.ArgumentParser:
    """Read apart from the rest, since it needs no formula and no data."""
    parser = argparse.ArgumentParser(
        prog="econml-lite",
        add_help=False,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    offline = f"save every data set there, for use offline through {downloads.FOLDER_VARIABLE}"
    parser.add_argument("--download", metavar="FOLDER", help=offline)
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="econml-lite",
        usage="%(prog)s formula data [options]\n       %(prog)s --download FOLDER",
        parents=[_download_parser()],
        description="Fit a model and print its summary, or fit many and print their table.",
        epilog='Example: econml-lite "wage ~ female | csw0(educ, region)" wages',
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("formula", help="outcome ~ treatments | controls | instruments, in quotes")
    add("data", help="a file, a folder of Parquet files, or a catalogue name such as wages")
    add("--method", help=f"one of {', '.join(METHODS)} (default: ols)")
    add("--version", action="version", version=__version__)

    add = parser.add_argument_group("the sample").add_argument
    add("--subset", action="append", metavar="CONDITION", help="repeat it for a column each")
    add("--split", metavar="COLUMN", help="a column for each level")
    own_rows = "let each step of sw() or csw() use all the rows that it can"
    add("--no-common-sample", dest="common_sample", action="store_false", help=own_rows)
    add("--weights", metavar="COLUMN")

    add = parser.add_argument_group("standard errors").add_argument
    add("--vcov", help=f"one of {', '.join(VARIANCES)}")
    add("--cluster", action="append", metavar="COLUMN", help="give it twice for two-way clusters")
    add("--strata", metavar="COLUMN", help="of a survey, whose sampling units go in --cluster")

    add = parser.add_argument_group("options of some methods").add_argument
    add("--estimator", help="ols with instruments: 2sls, liml, fuller or gmm; did: imputation")
    add("--selection", help="post_lasso and others: partial_out or double")
    add("--estimand", help="dml: slope, ate, att, late, ...")
    add("--learner", help="dml: stack, linear, lasso, forest, boosting, ...")
    add("--folds", type=_count_or_column, help="dml: a number, or a column of fold labels")
    add("--repeats", type=int, help="dml: how many random splits")
    add("--seed", type=int)
    add("--tau", type=_numbers, action="extend", help="one quantile, or several: 0.1,0.5,0.9")
    add("--unconditional", action="store_true", help="quantile_regression: of the whole population")
    add("--unit", metavar="COLUMN", help="panel methods")
    add("--time", metavar="COLUMN", help="panel methods")
    add("--cohort", metavar="COLUMN", help="did on repeated cross-sections")
    add("--anticipation", type=int, metavar="PERIODS", help="did")
    add("--running", metavar="COLUMN", help="rd: the running variable")
    add("--cutoff", type=float, help="rd: where treatment begins")
    add("--bandwidth", type=_rule_or_numbers, help="rd: a rule, a number, or left,right")
    add("--reference", help="decompose: pooled, or a level of the group")

    add = parser.add_argument_group("the table").add_argument
    add("--stages", action="store_true", help="with instruments: add the first stage and OLS")
    add("--controls", action="store_true", help="show the controls' coefficients")
    add("--stars", action="store_true")
    add("--digits", type=int)
    add("--save", metavar="FILE", help=f"also write it as {', '.join(ENDINGS)}")
    return parser


def _as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """An option that may be repeated reaches the verb as one value, if it was given once."""
    if "subset" in options:
        options["subset"] = {condition: condition for condition in options["subset"]}
    for name in ("tau", "cluster", "subset"):
        if len(options.get(name, ())) == 1:
            (options[name],) = options[name]
    return options


def _check_not_the_data(path: str, data: str) -> None:
    """Refuse to save over the data, under whatever name or link they are reached."""
    target = Path(os.path.expanduser(path))
    if not target.exists():
        return
    source = data_path(data)
    files = source.rglob("*.parquet") if source.is_dir() else [source]
    if any(file.exists() and file.samefile(target) for file in files):
        raise FormulaError(
            f"--save {path} would overwrite the data, {data}. Give the table another name."
        )


def _fit_and_print(options: dict[str, Any]) -> None:
    path = options.pop("save", None)
    style = {name: options.pop(name) for name in _FOR_THE_TABLE if name in options}
    if path:
        _check_not_the_data(path, options["data"])
        check_ending(Path(path))
    with progress(options.get("method", "ols")):  # one clock for the steps, which may add up
        result = fit(**options)
        is_by_tau = isinstance(options.get("tau"), list)
        columns = (getattr(result, "by_tau", None) if is_by_tau else None) or result
        text = str(table(columns, **style) if style else result)
    print(text)
    if path:
        with progress(f"Saving {Path(path).name}"):
            table(columns, **style).save(path)


def _download_all(folder: Path) -> None:
    """Fetch what the folder lacks, a line for each data set. One failure does not stop the rest."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # it would repeat our lines
    if folder.is_file():
        raise DataError(f"{folder} is a file. Give --download the name of a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {name: entry for name, entry in entries().items() if "package" not in entry}
    failed = []
    for number, (name, entry) in enumerate(wanted.items(), start=1):
        print(f"[{number:2}/{len(wanted)}] {name:16}", end="", flush=True)
        if path := downloads.find(entry, folder):
            print(f"{path.name}, already there")
            continue
        try:
            downloads.check_not_in_the_way(entry, folder)
            path = downloads.download(entry, folder)
            print(f"{path.name}, {path.stat().st_size / 1000:,.0f} kB")
        except DataError as error:
            print(f"FAILED. {error}")
            failed.append(name)
    if failed:
        raise DataError(
            f"{folder} lacks {len(failed)} of the {len(wanted)} data sets: {listing(failed)}. "
            "Run the same command again, which fetches only those."
        )
    print(
        f"All {len(wanted)} data sets are in {folder}, and their checksums agree.\n"
        f"To use them, name that folder in the environment variable {downloads.FOLDER_VARIABLE}."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    offline, others = _download_parser().parse_known_args(arguments)
    try:
        if "download" not in offline or {"-h", "--help"} & set(others):
            _fit_and_print(_as_keywords(vars(_parser().parse_args(arguments))))
        elif others:
            _parser().error(f"--download takes a folder alone, without {' '.join(others)}")
        else:
            _download_all(Path(os.path.expanduser(offline.download)).absolute())
    except (FormulaError, DataError, OSError, ModuleNotFoundError) as error:
        print(f"econml-lite: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
