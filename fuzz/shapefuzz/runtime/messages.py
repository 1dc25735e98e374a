"""Reads the runtimes' error messages."""

import re

# Our own message for a load that --memory ended. The limit goes in the gap.
TOO_LARGE_TO_LOAD = "loading it takes more than {} on top of its weights, which is the limit of --memory"
# Each captures the name of a node.
_NODE_PATTERNS = [
    r"while running \S+ node\. Name:'(.*?)' Status Message:",
    r"Node \((.*?)\) Op \(",
    r"Node:(.*?) (?:Output:|\[|Graph attribute)",
    r'In Node, \("(.*?)", ',
    r"in node \((.*?)\) is invalid",
    r"node with name '(.*?)'",
    r"node name: (.*?)\):",
    r"Node ?\((.*?)\) (?:has|output|input|with)",
]
# These are removed from a message, in this order.
_NOISE = [
    r"^.*Status Message:",
    r"\[ONNXRuntimeError\] : \d+ : \w+ :",
    r"Load model from .*? failed:",
    r"This is an invalid model\.",
    r"Exception during initialization:",
    # A place in the runtime's source, with the C++ function that follows it.
    r"\S+\.(?:cc|h|cpp|hpp|cu):\d+ "
    r"(?:[^()]*?::[^()]*?\(.*?\)(?:::<lambda\(.*?\)>)?(?: const)?(?: \[with .*?\])?(?=\s)|\w+(?= ))",
    r"^Node \(.*?\) Op \(\w+\) (?:\[\w+Error\])?",
    r"Validate usage of dim_value.*",
    r"Exception from src/\S+:\d+:|Check '.*?' failed at src/\S+:\d+:",
    r"\[OpenVINO-EP\] In Error Couldn't start Inference:|Caught exception:|\[CPU\] \w+ node with name '.*?'",
    r"While validating node '.*' with friendly_name '.*?':",
    r"; GPU=-?\d+ ;.*",
    r"^.* was false\.(?= +\S)",
]
_OUT_OF_MEMORY = re.compile(
    r"Failed to allocate memory|bad_alloc|bad allocation|MemoryError|out of memory"
    r"|ALLOC(?:ATION)?_FAILED|resource allocation failed|Available memory of \d+ is smaller|OutOfMemory"
    r"|OUT_OF_(?:DEVICE|HOST)_MEMORY|exceeds the max buffer size|larger than the maximum storage buffer binding size",
    re.I,
)
_HOST_NAME = re.compile(r" ?; hostname=\S*")
# Why a sound model may not load, and what to do about it.
_CANNOT_LOAD_HERE = [
    (
        TOO_LARGE_TO_LOAD.format(r"\S+"),
        "Raise --memory. A runtime computes a graph's constant parts while it loads, so look for a very large one.",
    ),
    (
        r"Current official support for domain|Unsupported model IR version|only \*guarantees\* support",
        "Export it with an older opset and IR version, or upgrade the runtime.",
    ),
    (
        r"is not a registered function/op",
        "Name the library that holds this operator with --custom-ops LIB.",
    ),
    (
        r"Could not find an implementation for|No conversion rule found|OpenVINO does not support"
        r"|[Uu]nsupported (?:op|data|type)|src/frontends/|is not currently registered or supported",
        "This runtime has no kernel for that operator and type. Try another --target, or export with other types.",
    ),
    (
        r"[Ee]xternal data|[Ee]xternal initializer|NO_SUCHFILE",
        "Put the weights file itself beside the model, or download both again.",
    ),
    (r"Failed to construct locale", "Install that locale, as with: apt-get install locales && locale-gen en_US.UTF-8"),
    (r"INVALID_PROTOBUF", "Export or download it again."),
]
LONGEST_MESSAGE = 400


def named_nodes(message: str) -> list[str]:
    """The nodes that a message names, the innermost first."""
    found: list[re.Match[str]] = []
    for pattern in _NODE_PATTERNS:
        found += re.finditer(pattern, message, re.DOTALL)
    # The message of an outer node quotes that of the node inside it, so the last name is the innermost.
    found.sort(key=lambda match: -match.start())
    return [match[1] for match in found]


def essence(message: str) -> str:
    """What a message says, without its wrapping and its C++ source locations."""
    text = " ".join(message.split())
    for pattern in _NOISE:
        text = re.sub(pattern, "", text).strip()
    text = " ".join(text.split()) or "the runtime gives no reason"
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:LONGEST_MESSAGE]}..."


def is_out_of_memory(message: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(message))


def was_abandoned(message: str) -> bool:
    """Whether the run was ended by its soft timeout."""
    return "terminate flag" in message


def without_host_name(message: str) -> str:
    """Remove the name of the machine, which CUDA's errors hold, since a message may end up in a public report."""
    return _HOST_NAME.sub("", message)


def way_to_load(message: str) -> str | None:
    """For a model that is sound but cannot be loaded here, what to do about it."""
    return next((way for pattern, way in _CANNOT_LOAD_HERE if re.search(pattern, message)), None)
