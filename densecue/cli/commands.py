"""Each command's help and flags. A flag has the name of its job's argument.

The docstring of a command's function is its help: what it does, and then examples.
"""

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, get_args

from densecue.config.card import Drafting, SpeechSource
from densecue.config.catalog import parse_overrides
from densecue.config.file_format import CAPTION_SUFFIXES, Columns, TimeUnit
from densecue.config.recipe import PredictionPrecision
from densecue.errors import InputError
from densecue.schema import ALL_METRICS, ScoringProtocol, ScoringTokenizer
from densecue.tracking.location import PORT

_MODEL = "a bundle folder, or a URI such as models:/NAME@champion"
_ROLES = ", ".join(Columns.model_fields)
_SHARED_FLAGS: dict[str, dict[str, Any]] = {
    "--allow": {
        "action": "append",
        "default": [],
        "metavar": "CHECK",
        "help": "go on past the check that a refusal names",
    },
    "--device": {"help": "default: cuda if there is one, else cpu"},
    "--dry-run": {"action": "store_true", "help": "print the settings and the plan, and stop"},
    "--name": {"help": "the run's name and folder (default: the file's and a hash of settings)"},
    "--no-windows": {
        "dest": "windows",
        "action": "store_false",
        "help": "see each video whole, even one far longer than the training ones",
    },
    "--output": {
        "default": "runs",
        "metavar": "DIR",
        "help": "the folder or s3://BUCKET/PREFIX for everything that is written (default: runs)",
    },
    "--tokenizer": {
        "choices": get_args(ScoringTokenizer),
        "default": "auto",
        "help": "auto, the default, is nltk for English references and else unicode; stanford is "
        "the reference scorers' own and needs Java",
    },
    "--verbose": {"action": "store_true", "help": "show Ray's own logs"},
    "--workers": {
        "type": int,
        "metavar": "N",
        "help": "Ray Data actors, or 0 for no Ray (default: none for a few files, else what fits)",
    },
}


def _prepare(parser: ArgumentParser) -> None:
    """check a data set and write its shards

    densecue prepare videos --annotations captions.csv
    densecue prepare youcook2 dataset.root=/data/youcook2
    """
    add = parser.add_argument
    add("card", help="a data set's name, its card's path, or a folder of videos")
    _add_settings(parser, "dataset.root=FOLDER")
    about = "the events of a folder of videos (default: the one table in it)"
    add("--annotations", action="append", default=[], metavar="FILE", help=about)
    _add_file_format(parser, "the annotations", "annotation_format")
    _add_shared(parser, "--workers", "--output")


def _inspect(parser: ArgumentParser) -> None:
    """show an annotation file as densecue reads it

    densecue inspect captions.csv
    densecue inspect labels.tsv --column caption=note --time-unit milliseconds
    """
    parser.add_argument("file", help="an annotation file, FILE#SUBSET, or a folder of subtitles")
    _add_file_format(parser, "the file", "file_format")


def _train(parser: ArgumentParser) -> None:
    """train one model

    densecue train framewise-demo
    densecue train mccl-auto dataset=card.yaml train.lr=1e-3 --dry-run
    densecue train mccl-auto dataset=more.yaml init_from=models:/mccl-videos@champion
    """
    parser.add_argument("recipe", help="a recipe's name or path")
    _add_settings(parser, "train.epochs=5")
    _add_shared(parser, "--output", "--name", "--verbose", "--dry-run")


def _tune(parser: ArgumentParser) -> None:
    """search settings and register the best model

    densecue tune
    densecue tune auto dataset=card.yaml search.hours=2
    densecue tune mccl-youcook2 dataset.root=/data/youcook2 --name first
    """
    add = parser.add_argument
    add("space", nargs="?", help="a space's name or path (default: the demo search of each family)")
    _add_settings(parser, "search.trials=8 or train.epochs=5")
    _add_shared(parser, "--output", "--name", "--verbose", "--dry-run")
    add("--retry-failed", action="store_true", help="train a search's failed trials again")


def _evaluate(parser: ArgumentParser) -> None:
    """predict a split with a model and score it

    densecue evaluate models:/mccl-youcook2@champion
    densecue evaluate models:/mccl-youcook2/3 decoding.method=consensus --protocol vid2seq
    densecue evaluate models:/mccl-youcook2@champion --videos test_ids.json --predictions test.json
    """
    add = parser.add_argument
    add("model", help=_MODEL)
    _add_settings(parser, "dataset.root=FOLDER, dataset=CARD or decoding.method=consensus")
    add("--split", help="default: the recipe's validation.split")
    add("--videos", metavar="FILE", help="predict a hidden test set, from its ids and durations")
    add("--protocol", choices=get_args(ScoringProtocol), help="default: the recipe's")
    add("--metrics", nargs="+", metavar="NAME", help="default: ours, and any that the recipe adds")
    add("--predictions", type=Path, metavar="FILE", help="where to save the predictions")
    add("--swap-features", action="store_true", help="also score with other videos' features")
    add("--diagnostics", action="store_true", help="add errors by kind, and the family's measures")
    add("--no-baselines", dest="baselines", action="store_false", help="skip the two baselines")
    add("--no-log", dest="log", action="store_false", help="do not record it in MLflow")
    about = "auto is bf16 on a GPU that has it, else fp32 (default: as in validation)"
    add("--precision", choices=get_args(PredictionPrecision), help=about)
    _add_shared(parser, "--tokenizer", "--no-windows", "--allow", "--device", "--output")


def _score(parser: ArgumentParser) -> None:
    """score a file of predictions

    densecue score predictions.json --references val.json
    densecue score ours.json --references val_1.json val_2.json --compare theirs.json
    """
    add = parser.add_argument
    add("predictions", help="a file in the challenge's format, or a table")
    about = "one annotation file or several, in any format that inspect reads"
    add("--references", nargs="+", action="extend", required=True, metavar="FILE", help=about)
    about = "whose scorer to follow (default: %(default)s)"
    add("--protocol", choices=get_args(ScoringProtocol), default="activitynet", help=about)
    about = f"compute only these; meteor and soda_c need Java (default: {' '.join(ALL_METRICS)})"
    add("--metrics", nargs="+", default=ALL_METRICS, metavar="NAME", help=about)
    about = "other predictions: show each difference with a paired bootstrap interval"
    add("--compare", dest="other", metavar="OTHER", help=about)
    _add_shared(parser, "--tokenizer", "--allow")
    _add_file_format(parser, "the references", "reference_format")
    _add_file_format(parser, "the predictions", "prediction_format", "--prediction-")


def _table(parser: ArgumentParser) -> None:
    """put runs and files of predictions in one table, in Markdown, CSV and LaTeX

    densecue table PDVC=pdvc-0 PDVC=pdvc-1 MCCL=mccl-0 MCCL=mccl-1 Theirs=theirs.json
    densecue table 'Vid2Seq=table8#Neither' 'Sali4Vid=table8#Both' --to paper/results
    """
    add = parser.add_argument
    about = "a file of predictions, a job, or JOB#ROW of a grid; those with one label are seeds"
    add("sources", nargs="+", metavar="[LABEL=]SOURCE", help=about)
    about = "default: the split that the jobs report on"
    add("--references", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    add("--baseline", metavar="LABEL", help="the row to compare with (default: the first)")
    add("--protocol", choices=get_args(ScoringProtocol), help="default: the jobs'")
    add("--metrics", nargs="+", default=[], metavar="NAME", help="the columns")
    add("--to", metavar="PATH", help="the files, without a suffix (default: OUTPUT/evaluations)")
    _add_shared(parser, "--tokenizer", "--allow", "--output")


def _caption(parser: ArgumentParser) -> None:
    """caption videos or feature files, with a trained model or without

    densecue caption film.mp4
    densecue caption videos --format label-studio --prompt "Say what the cook does."
    densecue caption videos --model models:/spanwise-videos@champion --format chapters
    """
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="videos, feature files, folders or cards")
    about = "decoding.min_confidence=0.3, say, or with no --model min_seconds=10; may be repeated"
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help=about)
    add("--model", help=_MODEL)
    add(
        "--describer",
        metavar="NAME",
        help="the transformers image-text model that describes each scene, or each event of a "
        f"--model (default, with no --model: {Drafting().describer}, a download of 2 GB)",
    )
    add("--prompt", metavar="TEXT", help="what the describer is asked")
    add("--language", metavar="CODE", help="in which the describer writes, such as es")
    about = "default: the suffix of --to, or else json"
    add("--format", dest="form", choices=list(CAPTION_SUFFIXES), help=about)
    add("--to", metavar="PATH", help="a folder, or one file (default: OUTPUT/captions)")
    about = "where speech comes from; repeat it to try several (default: as in training)"
    add("--speech", action="append", choices=[*get_args(SpeechSource), "none"], help=about)
    add("--fps", type=float, help="the frame rate of feature files that record none")
    add("--duration", type=float, metavar="SECONDS", help="the length of one video's features")
    _add_shared(parser, "--no-windows", "--allow", "--device", "--workers", "--output")


def _report(parser: ArgumentParser) -> None:
    """write an HTML page on a run or a search

    densecue report first
    densecue report first --split test --against models:/framewise-youcook2@champion
    """
    add = parser.add_argument
    add("run", metavar="NAME_OR_FOLDER", help="a run or a search, finished or not")
    _add_settings(parser, "dataset.root=FOLDER")
    add("--split", help="any split of the card (default: the one that the run reports on)")
    add("--against", metavar="OTHER", help="a second run, bundle or model URI, to show beside it")
    add("--videos", metavar="FOLDER", help="the video files, for thumbnails (default: the card's)")
    _add_shared(parser, "--allow", "--output")
    # Unless the user gives another, the output folder is the one that holds the run.
    parser.set_defaults(output=None)


def _ui(parser: ArgumentParser) -> None:
    """open MLflow's UI on the runs

    densecue ui
    densecue ui --output /shared/runs --port 5001
    """
    _add_shared(parser, "--output")
    parser.add_argument("--port", type=int, default=PORT, help="default: %(default)s")
    about = "ask for a password, which is printed at each start (the default)"
    parser.add_argument("--login", action=argparse.BooleanOptionalAction, help=about)


def _status(parser: ArgumentParser) -> None:
    """list the jobs, or show how far one is

    densecue status
    densecue status first --output /shared/runs
    """
    parser.add_argument("name", nargs="?", help="a job's name (default: list them all)")
    _add_shared(parser, "--output")


def _list(parser: ArgumentParser) -> None:
    """list the recipes, search spaces and data set cards

    densecue list
    densecue list recipes
    """
    kinds = ["recipes", "spaces", "cards", "families", "metrics"]
    parser.add_argument("kind", nargs="?", choices=kinds, help="default: all")


def _import(parser: ArgumentParser) -> None:
    """turn a released Vid2Seq checkpoint into a model

    densecue import vid2seq_htmchaptersyoucook.pth --to vid2seq
    densecue caption film.mp4 --model vid2seq
    """
    parser.add_argument("checkpoint", help="a .pth file in the layout of Vid2Seq's releases")
    _add_settings(parser, "dataset=vitt or prepare.text.t5=FOLDER")
    parser.add_argument("--to", required=True, metavar="FOLDER", help="the new bundle")


def _promote(parser: ArgumentParser) -> None:
    """make a registered model the champion

    densecue promote models:/mccl-youcook2/3
    """
    parser.add_argument("uri", metavar="URI", help="a version: models:/NAME/NUMBER")
    _add_shared(parser, "--output")


# A job is named and not imported, so that a command loads only what it needs.
COMMANDS = {
    "prepare": (_prepare, "densecue.jobs.prepare_job:prepare"),
    "inspect": (_inspect, "densecue.jobs.inspect_job:inspect"),
    "train": (_train, "densecue.jobs.train_job:train"),
    "tune": (_tune, "densecue.jobs.tune_job:tune"),
    "evaluate": (_evaluate, "densecue.jobs.evaluate_job:evaluate"),
    "score": (_score, "densecue.jobs.score_job:score_files"),
    "table": (_table, "densecue.jobs.table_job:table"),
    "caption": (_caption, "densecue.jobs.caption_job:caption"),
    "report": (_report, "densecue.jobs.report_job:report"),
    "ui": (_ui, "densecue.jobs.status_job:ui"),
    "status": (_status, "densecue.jobs.status_job:status"),
    "list": (_list, "densecue.jobs.inspect_job:list_catalog"),
    "import": (_import, "densecue.jobs.train_job:import_checkpoint"),
    "promote": (_promote, "densecue.jobs.status_job:promote"),
}


def _add_settings(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help=f"such as {example}")


def _add_shared(parser: ArgumentParser, *flags: str) -> None:
    for flag in flags:
        parser.add_argument(flag, **_SHARED_FLAGS[flag])


def _add_file_format(parser: ArgumentParser, title: str, argument: str, start: str = "--") -> None:
    """The job gets these flags as one `argument`, which says what a card would."""
    group = parser.add_argument_group(f"how to read {title}")

    def add(flag: str, setting: str, **options: Any) -> None:
        group.add_argument(start + flag, dest=f"{argument}.{setting}", **options)

    about = f"a column, by name or number; the roles are {_ROLES}."
    about += " With video=none, the file is one video"
    add("column", "columns", action="append", metavar="ROLE=NAME", help=about)
    add("time-unit", "time_unit", choices=get_args(TimeUnit), help="of bare numbers")
    add("frame-rate", "frame_rate", type=float, metavar="FPS", help="for times in frames")
    add("encoding", "encoding", metavar="NAME", help="such as cp1250 (default: detected)")


def job_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The parsed command line, as the keyword arguments of its job."""
    arguments: dict[str, Any] = {}
    for name, value in vars(args).items():
        argument, _, setting = name.partition(".")
        if setting:
            file_format = arguments.setdefault(argument, {})
            if value is not None:
                file_format[setting] = _columns(value) if setting == "columns" else value
        elif name != "json":
            arguments[name] = value
    # With no space, the first setting is parsed as one.
    if "=" in (space := arguments.get("space") or ""):
        arguments |= {"space": None, "settings": [space, *args.settings]}
    if "settings" in arguments:
        arguments["settings"] = parse_overrides(arguments["settings"])
    return arguments


def _columns(pairs: list[str]) -> dict[str, str | int]:
    columns: dict[str, str | int] = {}
    for pair in pairs:
        role, _, name = pair.partition("=")
        if role not in Columns.model_fields or not name or role in columns:
            raise InputError(f"expected ROLE=NAME at most once for each of {_ROLES}: {pair!r}")
        columns[role] = int(name) if name.isdecimal() else name
    return columns
