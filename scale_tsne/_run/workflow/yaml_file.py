"""A YAML file as plain values, with the line of each, within limits that make a refusal quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from scale_tsne._errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # keys and values; an alias counts as all that it stands for

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep, aliases included. No workflow needs that; flatten them."
_TOO_MANY = f"The file holds more than {MAX_VALUES:,} keys and values, aliases included. Split or shorten it."
_PLAIN_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"}


@dataclass(frozen=True)
class Document:
    path: Path
    values: Any
    root: Node | None
    """ruamel's tree, which knows where everything stands."""

    def error(self, place: Place, message: str) -> InputError:
        """An error at the line of this place or, if the file lacks it, of the nearest section around it."""
        marked = node = self.root
        for step in place:
            if isinstance(node, SequenceNode) and isinstance(step, int):
                marked = node = node.value[step]
            elif isinstance(node, MappingNode):
                marked, node = next((pair for pair in node.value if pair[0].value == step), (marked, None))
        return InputError(f"{self.path}, line {marked.start_mark.line + 1 if marked else 1}: {message}")


def read_yaml(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the workflow file {path} ({error.strerror}). Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a workflow file. Pass the YAML file.")
    converter = _Converter(path)
    try:
        converter.check_as_written(content)
        root = YAML(typ="safe", pure=True).compose(content)
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: This is not plain text ({error.reason}). Save it as UTF-8.") from None
    except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        context = ", ".join(filter(None, [getattr(error, "context", None), str(problem)]))
        raise InputError(
            f"{path}, line {mark.line + 1 if mark else 1}: Not valid YAML ({context}). "
            "Use plain spaces (no tabs or no-break spaces), and quote text that holds ':', '#', '*' or brackets."
        ) from None
    return Document(path, None if root is None else converter.convert(root, 0), root)


class _Converter:
    """In place of ruamel's own, which has no limits, reads 007 as 7, and takes a key twice beside a merge."""

    def __init__(self, path: Path) -> None:
        self.path, self.count, self.letters = path, 0, 0

    def refuse(self, at: Any, message: str) -> InputError:
        return InputError(f"{self.path}, line {at.start_mark.line + 1}: {message}")

    def check_as_written(self, content: bytes) -> None:
        """Apply the limits to the stream of events, before anything recursive sees the file."""
        depth = count = 0
        for event in YAML(typ="safe", pure=True).parse(content):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            count += not isinstance(event, CollectionEndEvent)
            if depth > MAX_DEPTH or count > MAX_VALUES:
                raise self.refuse(event, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)

    def convert(self, node: Node, depth: int) -> Any:
        self.count += 1
        self.letters += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise self.refuse(node, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)
        if self.letters > MAX_BYTES:
            raise self.refuse(
                node, f"With its aliases written out, the file is over {MAX_BYTES // 1024} KiB. Shorten it."
            )
        if _tag(node) not in _PLAIN_TAGS:
            raise self.refuse(node, f"The tag {node.tag} has no meaning here. Remove it, or quote the text.")
        if isinstance(node, SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        return self.mapping(node, depth) if isinstance(node, MappingNode) else _scalar(node)

    def mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        merged: list[Node] = []
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.refuse(key, "A key should be a word. Quote text that starts with a brace or a bracket.")
            self.count, self.letters = self.count + 1, self.letters + len(key.value)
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
    """A number only if it prints as it was typed, so that account 007 and cluster 1.10 stay what they are.

    An option that wants a number still reads one from the text.
    """
    tag, text = _tag(node), node.value
    if tag == "null":
        return None
    if tag == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = {"int": int, "float": float}[tag](text)
    except (KeyError, ValueError):
        return text
    return number if str(number) == text else text
