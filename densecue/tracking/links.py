"""Addresses in MLflow's UI that open on the runs, sorted, with the main scores as columns.

MLflow takes columns from no address, only from a saved view, which is a tag of the experiment.
"""

import json
import re

from mlflow import MlflowClient

from densecue.tracking.location import PORT, Location
from densecue.tracking.runs import MAIN_SCORES

_VIEW = "densecue"
_OBJECTIVE = "metrics.`best_objective`"
_HEADLINE = re.compile(rf"[^/]+_({'|'.join(MAIN_SCORES)})")
_LATEST_RUNS = 200


def runs_url(location: Location, experiment: str, port: int = PORT) -> str:
    home = location.shown.rstrip("/") if location.is_server else f"http://127.0.0.1:{port}"
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{home}/#/experiments/{experiment}/runs?{query}"


def save_view(client: MlflowClient, experiment: str) -> None:
    runs = client.search_runs([experiment], max_results=_LATEST_RUNS)
    scores = sorted({n for run in runs for n in run.data.metrics if _HEADLINE.fullmatch(n)})
    columns = ["attributes.`Source`", _OBJECTIVE, *(f"metrics.`{name}`" for name in scores)]
    columns += ["tags.`family`", "tags.`protocol`"]
    view = {"orderByKey": _OBJECTIVE, "orderByAsc": False, "selectedColumns": columns}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))


def experiment_links(client: MlflowClient, location: Location, port: int) -> dict[str, str]:
    """For each data set."""
    links = {}
    for experiment in client.search_experiments(order_by=["name"]):
        number = experiment.experiment_id
        if client.search_runs([number], "tags.family LIKE '%'", max_results=1):
            save_view(client, number)
            links[experiment.name] = runs_url(location, number, port)
    return links
