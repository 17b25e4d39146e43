"""What a registered model gives, in MLflow's terms."""

from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array, Object, Property

_EVENT = Object(
    [
        Property("timestamp", Array(DataType.double)),
        Property("sentence", DataType.string),
        Property("confidence", DataType.double, required=False),
        Property("notes", Array(DataType.string), required=False),
    ]
)

# With an input schema, MLflow would recast each request as a table: that refuses a lone video
# which is not in a list, and drops a misspelt field in silence. The model checks its input itself.
SIGNATURE = ModelSignature(outputs=Schema([ColSpec(Array(_EVENT), "events")]))
