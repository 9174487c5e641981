"""A YAML file as plain values, with the line of each, within limits that make a refusal quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from scale_tsne._engine.storage.urls import without_secrets
from scale_tsne._errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # keys and values; an alias counts as all that it stands for

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_TOO_DEEP = (
    f"Values are nested more than {MAX_DEPTH} deep, aliases included. "
    "No workflow needs that; flatten them."
)
_TOO_MANY = (
    f"The file holds more than {MAX_VALUES:,} keys and values, aliases included. "
    "Split or shorten it."
)
_TOO_LONG = f"With its aliases written out, the file is over {MAX_BYTES // 1024} KiB. Shorten it."
_PLAIN_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"}
_NUMBER_TYPES = {"int": int, "float": float}


@dataclass(frozen=True)
class Document:
    path: Path
    values: Any
    root: Node | None
    """ruamel's tree, which knows where everything stands."""

    def error(self, place: Place, message: str) -> InputError:
        """An error at the line of this place or, if the file lacks it, of the nearest section."""
        node = self.root
        nearest = self.root
        for step in place:
            if isinstance(node, SequenceNode) and isinstance(step, int):
                node = node.value[step]
                nearest = node
            elif isinstance(node, MappingNode):
                entries = [(key, value) for key, value in node.value if key.value == step]
                if not entries:
                    break
                nearest, node = entries[0]
        line = nearest.start_mark.line + 1 if nearest else 1
        return _error_at(self.path, line, message)


def read_yaml(path: Path) -> Document:
    content = _content_of(path)
    converter = _Converter(path)
    try:
        converter.check_as_written(content)
        root = YAML(typ="safe", pure=True).compose(content)
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        message = f"This is not plain text ({error.reason}). Save it as UTF-8."
        raise _error_at(path, line, message) from None
    except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version
        raise _syntax_error(path, error) from None
    values = None if root is None else converter.convert(root, 0)
    return Document(path, values, root)


def _content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the workflow file {path} ({error.strerror}). Check the path."
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a workflow file. "
            "Pass the YAML file."
        )
    return content


def _syntax_error(path: Path, error: Exception) -> InputError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    context = getattr(error, "context", None)
    problem = str(getattr(error, "problem", error))
    cause = ", ".join(part for part in (context, problem) if part)
    message = (
        f"Not valid YAML ({cause}). Use plain spaces (no tabs or no-break spaces), "
        "and quote text that holds ':', '#', '*' or brackets."
    )
    return _error_at(path, line, message)


def _error_at(path: Path, line: int, message: str) -> InputError:
    return InputError(f"{path}, line {line}: {without_secrets(message)}")


class _Converter:
    """Turns ruamel's tree into plain values.

    ruamel's own converter has no limits, reads 007 as 7, and takes a key twice beside a merge.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0  # of the keys and values so far
        self.letters = 0  # in their text

    def refuse(self, at: Any, message: str) -> InputError:
        return _error_at(self.path, at.start_mark.line + 1, message)

    def check_limits(self, at: Any, depth: int, count: int) -> None:
        if depth > MAX_DEPTH:
            raise self.refuse(at, _TOO_DEEP)
        if count > MAX_VALUES:
            raise self.refuse(at, _TOO_MANY)

    def check_as_written(self, content: bytes) -> None:
        """Apply the limits to the stream of events, before anything recursive sees the file."""
        depth = 0
        count = 0
        for event in YAML(typ="safe", pure=True).parse(content):
            if isinstance(event, CollectionEndEvent):
                depth -= 1
                continue
            if isinstance(event, CollectionStartEvent):
                depth += 1
            count += 1
            self.check_limits(event, depth, count)

    def convert(self, node: Node, depth: int) -> Any:
        self.count += 1
        if isinstance(node, ScalarNode):
            self.letters += len(node.value)
        self.check_limits(node, depth, self.count)
        if self.letters > MAX_BYTES:
            raise self.refuse(node, _TOO_LONG)
        if _tag(node) not in _PLAIN_TAGS:
            message = f"The tag {node.tag} has no meaning here. Remove it, or quote the text."
            raise self.refuse(node, message)
        if isinstance(node, SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return self.mapping(node, depth)
        return _scalar(node)

    def mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        merged: list[Node] = []
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                message = (
                    "A key should be a word. Quote text that starts with a brace or a bracket."
                )
                raise self.refuse(key, message)
            self.count += 1
            self.letters += len(key.value)
            if _tag(key) == "merge":
                merged += value.value if isinstance(value, SequenceNode) else [value]
            elif key.value in values:
                raise self.refuse(key, f"The key {key.value!r} is given twice. Remove one.")
            else:
                values[key.value] = self.convert(value, depth + 1)
        for source in merged:
            if not isinstance(source, MappingNode):
                raise self.refuse(node, "'<<' merges keys, so it needs the alias of a section.")
            values = self.convert(source, depth + 1) | values
        return values


def _tag(node: Node) -> str:
    return str(node.tag).removeprefix("tag:yaml.org,2002:")


def _scalar(node: Node) -> Any:
    """A number only if it prints as it was typed, so that account 007 and cluster 1.10 stay so.

    An option that wants a number still reads one from the text.
    """
    tag = _tag(node)
    text = node.value
    if tag == "null":
        return None
    if tag == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if tag not in _NUMBER_TYPES:
        return text
    try:
        number = _NUMBER_TYPES[tag](text)
    except ValueError:
        return text
    return number if str(number) == text else text
