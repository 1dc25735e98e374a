"""Classical models and text, which take a table with one row for each sample."""

from hypothesis_onnx.axes.rules.elementwise import along
from hypothesis_onnx.axes.step import ALONG, Step, from_end
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import Value
from hypothesis_onnx.ops.table import ML
from hypothesis_onnx.shapes.tensors import UnknownError


@axis_rule("LinearRegressor LinearClassifier SVMRegressor SVMClassifier Normalizer ZipMap", ML)
@axis_rule("TreeEnsemble TreeEnsembleRegressor TreeEnsembleClassifier", ML)
@axis_rule("TfIdfVectorizer")
def each_row(step: Step) -> Value:
    """Each row of a table gives its own result. A vector is taken for a single sample, and so is worked along."""
    if step.rank(0) > 2:
        raise UnknownError
    return step.carry({0: "b" if step.rank(0) == 2 else ALONG}, "b")


@axis_rule("Scaler Imputer", ML)
def each_column(step: Step) -> Value:
    """With one number for all elements they work element by element, and otherwise on each row of a table."""
    lists = ("scale", "offset", "imputed_value_floats", "imputed_value_int64s")
    if all(len(step.get(name, ())) <= 1 for name in lists):
        return along(step, ())
    return each_row(step)


@axis_rule("OneHotEncoder", ML)
def encode(step: Step) -> Value:
    labels = from_end(step.rank(0))
    return step.carry({0: labels}, labels)


@axis_rule("FeatureVectorizer", ML)
def join_features(step: Step) -> Value:
    if any(step.rank(slot) < 2 for slot in step.slots):
        raise UnknownError
    return step.carry(dict.fromkeys(step.slots, "b"), "b", broadcasts=False)


@axis_rule("StringNormalizer")
def change_case(step: Step) -> Value:
    """Each text is changed alone, unless stop words are removed, which moves the later texts up."""
    if step.get("stopwords"):
        raise UnknownError
    return along(step, ())
