"""The operators of ai.onnx.ml, and those on text: what scikit-learn's pipelines are exported to."""

from collections.abc import Callable

from onnx import TensorProto

from hypothesis_onnx.model.graph import attribute
from hypothesis_onnx.ops.indexing import gathered_columns
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, ML, rule
from hypothesis_onnx.ops.values import Clue, Context, Use, index_into, picks
from hypothesis_onnx.shapes.conditions import Condition, at_least, at_most, equal
from hypothesis_onnx.shapes.elements import spread
from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.refusals import WrongWidth
from hypothesis_onnx.shapes.sizes import Size
from hypothesis_onnx.shapes.tensors import Tensor, UnknownError

# So many of the words or numbers that an encoder knows are suggested as values.
_MOST_WORDS = 64


def _table(node: Node, data: Tensor) -> tuple[Size, Size]:
    """Return the number of rows and of columns of a table of features. A vector is one row."""
    if data.rank not in (1, 2):
        raise UnknownError
    node.unsure_if(equal(data.dims[-1], 0))
    return data.dims[0] if data.rank == 2 else 1, data.dims[-1]


def _labels(node: Node, rows: Size) -> tuple[Tensor, int]:
    """Return a classifier's output of one label for each row, and its number of classes."""
    names = node.get("classlabels_strings")
    classes = names or node.get("classlabels_ints") or node.get("classlabels_int64s")
    return Tensor((rows,), TensorProto.STRING if names else TensorProto.INT64), len(classes)


def _vocabulary(use: Use, context: Context) -> Clue | None:
    """Suggest the first of the words or numbers that the node knows as values for the input."""
    is_text = TensorProto.STRING in (context.port.element_type, context.port.key_type)
    of_text = ("keys_strings", "cats_strings", "string_vocabulary", "pool_strings", "classes_strings")
    of_numbers = ("keys_int64s", "cats_int64s", "int64_vocabulary", "pool_int64s")
    attribute_names = of_text if is_text else of_numbers
    for name in attribute_names:
        if words := attribute(use.node, name):
            known = tuple(word.decode(errors="replace") if is_text else word for word in words[:_MOST_WORDS])
            return Clue("text" if is_text else "choice", landmarks=known)
    return None


@rule("Binarizer", ML, traits=("row-wise", "discontinuous"))
@rule("Normalizer Scaler Imputer", ML, traits=("row-wise",))
def transform(node: Node, data: Tensor) -> Tensor:
    """Keep the table's shape. A Scaler with a scale for each column demands just that many columns."""
    per_column = node.get("scale") or node.get("imputed_value_floats") or node.get("imputed_value_int64s") or ()
    _, columns = _table(node, data)
    if node.proto.op_type == "Scaler" and len(per_column) > 1:
        node.require_channels(columns, len(per_column))
    return data.like(element_type=TensorProto.FLOAT if node.proto.op_type in ("Scaler", "Normalizer") else None)


@rule("LabelEncoder CategoryMapper", ML, takes={0: _vocabulary})
def encode(node: Node, data: Tensor) -> Tensor:
    """Keep the shape, and give the type of the values that the node maps to.

    Integer results are known to lie between the least and the greatest of those values, which lets a later node use
    them as indices.
    """
    types = {
        "values_strings": TensorProto.STRING,
        "values_int64s": TensorProto.INT64,
        "values_floats": TensorProto.FLOAT,
    }
    stated = [kind for name, kind in types.items() if node.get(name)]
    if node.get("values_tensor"):
        stated.append(node.get("values_tensor").data_type)
    # CategoryMapper states no type: it maps text to integers, or integers to text.
    opposite = TensorProto.INT64 if data.element_type == TensorProto.STRING else TensorProto.STRING
    result = data.like(element_type=stated[0] if stated else opposite)
    if (numbers := node.get("values_int64s")) and not node.get("default_tensor"):
        numbers = [*numbers, node.get("default_int64", -1)]
        return result.following(result.dims, spread(min(numbers), max(numbers)))
    return result


@rule("OneHotEncoder", ML, takes={0: _vocabulary})
def one_hot_encode(node: Node, data: Tensor) -> Tensor:
    """Add a last axis of one place for each category. With `zeros` off, the kernel raises at an unknown category."""
    if not node.get("zeros", 1):
        node.may_fail()
    return Tensor((*data.dims, len(node.get("cats_int64s") or node.get("cats_strings"))), TensorProto.FLOAT)


@rule(
    "ArrayFeatureExtractor",
    ML,
    traits=("indexes one axis",),
    takes={1: index_into(0, -1)},
    passes=picks(gathered_columns),
)
def extract(node: Node, data: Tensor, columns: Tensor) -> Tensor:
    """Pick columns from the last axis. There must be at least one index, and none may be negative or past the end."""
    node.require(at_least(columns.count, 1))
    require_within(node, columns, 0, data.dims[-1] - 1)
    return data.like([*(data.dims[:-1] or [1]), columns.count])


@rule("FeatureVectorizer", ML)
def vectorize(node: Node, *parts: Tensor) -> Tensor:
    """Put tables side by side, with the widths that the node states. Nothing is predicted if their rows differ."""
    rows = [_table(node, part)[0] for part in parts]
    node.unsure_if_empty(*parts)
    for count in rows:
        node.unsure_if(~equal(count, rows[0]))
    return Tensor((rows[0], sum(node.get("inputdimensions"))), TensorProto.FLOAT)


@rule("DictVectorizer", ML, takes={0: _vocabulary})
def vectorize_map(node: Node, data: Tensor) -> Tensor:
    return data.like([1, len(node.get("string_vocabulary") or node.get("int64_vocabulary"))])


def _require_features(node: Node, data: Tensor, models: int) -> Size:
    """Require the number of columns that a fitted model accepts, and return the number of rows.

    A tree needs every column that it reads, and ignores any more. An SVM needs the exact number. A linear model's
    kernel also accepts fewer than it has coefficients for. `models` is the number of targets or classes that share the
    list of coefficients.
    """
    rows, columns = _table(node, data)
    fits: Callable[[Size, Size], Condition]
    vectors = node.get("n_supports") or sum(node.get("vectors_per_class", ()))
    if node.proto.op_type.startswith("Tree"):
        fits, features = at_least, max(node.get("nodes_featureids")) + 1
    elif vectors:
        fits, features = equal, len(node.get("support_vectors")) // vectors
    else:
        fits = at_most if node.proto.op_type.startswith("Linear") else equal
        features = len(node.get("coefficients")) // models
    node.require(fits(columns, features), why=WrongWidth(columns, features))
    return rows


@rule("LinearRegressor SVMRegressor", ML, traits=("row-wise",))
@rule("TreeEnsembleRegressor TreeEnsemble", ML, traits=("row-wise", "discontinuous"))
def regress(node: Node, data: Tensor) -> Tensor:
    targets = node.get("targets") or node.get("n_targets", 1)
    return Tensor((_require_features(node, data, targets), targets), TensorProto.FLOAT)


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", ML, traits=("row-wise", "discontinuous"))
def classify(node: Node, data: Tensor) -> list[Tensor]:
    """Give a label for each row, and a score for each row and class."""
    labels, classes = _labels(node, _table(node, data)[0])
    rows = _require_features(node, data, len(node.get("intercepts", ())) or classes)
    if node.get("vectors_per_class") and not node.get("prob_a") and classes > 2:
        classes = classes * (classes - 1) // 2  # without probabilities, an SVM scores each pair of classes
    return [labels, Tensor((rows, classes), TensorProto.FLOAT)]


@rule("ZipMap", ML, traits=("row-wise",))
def zip_map(node: Node, scores: Tensor) -> Tensor:
    """Turn each row of scores into a map from class to score, so there must be one column for each class."""
    rows, columns = _table(node, scores)
    node.require(equal(columns, _labels(node, rows)[1]))
    return Tensor(None, TensorProto.FLOAT, length=rows)


@rule("StringNormalizer")
def normalize_text(node: Node, data: Tensor) -> Tensor:
    """Take [count] or [1, count] strings, with a count of 1 or more. Dropping stop words leaves at least one."""
    *rows, count = data.dims
    node.require(len(rows) <= 1)
    is_one_row = equal(sum(rows), len(rows))
    node.require(is_one_row & at_least(count, 1))
    kept = node.unknown(count - 1) + 1 if node.get("stopwords") else count
    return data.like([*rows, kept])


@rule("StringSplit")
def split_text(node: Node, data: Tensor) -> list[Tensor]:
    return [data.like([*data.dims, node.unknown()]), data.like(element_type=TensorProto.INT64)]


@rule("Tokenizer", MICROSOFT, attributes="mark mincharnum pad_value separators tokenexp")
def tokenize(node: Node, data: Tensor) -> Tensor:
    node.require(data.rank in (1, 2))
    node.unsure_if_empty(data)
    return data.like([*data.dims, node.unknown()])


@rule("TfIdfVectorizer", takes={0: _vocabulary})
def count_ngrams(node: Node, data: Tensor) -> Tensor:
    """Replace the last axis, of tokens, by one count for each n-gram. A batch must not be empty."""
    node.require(data.rank <= 2)
    if data.rank == 2:
        node.require(at_least(data.dims[0], 1))
    return Tensor((*data.dims[:-1], max(node.get("ngram_indexes")) + 1), TensorProto.FLOAT)
