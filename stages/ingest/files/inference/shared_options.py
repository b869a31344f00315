"""Selection of the options that apply to one file, from the options that two datasets share."""

from pathlib import Path

from schemas.reading import ReadOptions, SharedReadOptions
from stages.ingest.files.content import FileContent, FrequencySweep, ParsedTable, VariableSet
from stages.ingest.files.fields import FIELDS
from stages.ingest.files.names import PATH_LABEL_OPTIONS, get_role, match_names, split_words


def get_reader_options(options: SharedReadOptions) -> ReadOptions:
    """Return `options` without an optional label position.

    With that position, a reader would parse a range cell as text.
    """
    is_omitted = "labels" in options.optional_names and _is_position(options.labels or "")
    return options.model_copy(update={"labels": None}) if is_omitted else options


def find_unused_options(content: FileContent, options: SharedReadOptions) -> set[str]:
    """Return the `options.optional_names` whose values do not apply to `content`."""
    sheets = match_names([*content], options.variable or "*") if isinstance(content, dict) else []
    items = (
        [content[name] for name in sheets or content] if isinstance(content, dict) else [content]
    )
    return {
        name
        for name in options.optional_names - ({"variable"} if sheets else set())
        if getattr(options, name) and not any(_fits_option(item, name, options) for item in items)
    }


def _fits_option(
    content: VariableSet | ParsedTable | FrequencySweep, name: str, options: SharedReadOptions
) -> bool:
    value: str = getattr(options, name)
    if name == "channel":
        return _has_channel(content, value)
    if isinstance(content, FrequencySweep):
        return name == "labels" and value in PATH_LABEL_OPTIONS
    if isinstance(content, ParsedTable):
        names, shape, is_native = content.headings, content.numbers.shape, False
    else:
        names = [*content.variables]
        shape = max((v.shape for v in content.variables.values()), key=sum, default=()) or (1,)
        is_native = content.is_npz and "profiles" in names
    has_labels = "labels" in map(get_role, names)
    length = shape[0] if options.layout == "columns" else shape[-1]
    match name:
        case "variable":
            is_selectable = isinstance(content, VariableSet) and not content.profiles_name
            return is_selectable and bool(match_names(names, value))
        case "layout":
            return _fits_layout(content, shape, value) and (
                value == "rows" or "domain" not in names
            )
        case "labels" if value in PATH_LABEL_OPTIONS or Path(value.split(":")[0]).is_file():
            # These describe a set that has no labels of its own; queries to classify need none.
            return options.expected_cell_count is None and not has_labels
        case "labels" if not _is_position(value):
            return value == "none" or bool(match_names([n.lower() for n in names], value.lower()))
    # A position of columns fits rows that have more columns than range cells.
    is_stated = is_native or (has_labels and name == "labels")
    return not is_stated and length != options.expected_cell_count


def _is_position(labels_option: str) -> bool:
    return labels_option in ("first", "last") or labels_option.isdecimal()


def _has_channel(content: VariableSet | ParsedTable | FrequencySweep, channel: str) -> bool:
    if isinstance(content, FrequencySweep):
        return channel.upper() in content.traces
    if isinstance(content, VariableSet):
        has_cube = any(values.ndim > 2 for values in content.variables.values())
        return has_cube and (channel.isdecimal() or channel == "iq")
    texts = {*content.headings}.union(*content.text_columns.values())
    has_axis = any(get_role(name) in ("frequency", "range") for name in content.headings)
    return has_axis and any("".join(split_words(channel)) in "".join(split_words(t)) for t in texts)


def _fits_layout(content: VariableSet | ParsedTable, shape: tuple[int, ...], layout: str) -> bool:
    if isinstance(content, ParsedTable):
        roles = set(map(get_role, content.headings))
        if content.text_columns or roles & {*FIELDS}:
            return layout == "rows"
        return layout == "columns" or "frequency" not in roles
    counts = {values.size for key, values in content.variables.items() if get_role(key) in FIELDS}
    count, length = (shape[0], shape[-1]) if layout == "rows" else (shape[-1], shape[0])
    return count in counts or length not in counts
