"""Writes docs/reference.md from the public names' signatures and docstrings, and from the command's help.

Annotations, and whatever is inherited from another library, are left out, so the page is the same in every environment.
"""

import enum
import inspect
import re
import textwrap
import types
from pathlib import Path

import typer.main

from qumat_qdp._circuits.gates import GateMethods
from qumat_qdp._cli.commands import app
from test_surface import members, public_modules

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
COMMAND = "python testing/make_reference.py"
SHARED_BY = 3  # A flag that so many commands take is listed once.


def is_ours(value):
    owner = getattr(value, "__objclass__", None) or inspect.unwrap(getattr(value, "fget", value))
    return getattr(owner, "__module__", "").startswith("qumat_qdp")


def call_form(name, value):
    """The name with its parameters, or an error's name with its bases."""
    if inspect.isclass(value):
        if issubclass(value, Exception):
            return f"class {name}({', '.join(base.__name__ for base in value.__bases__)})"
        if not is_ours(value.__init__):
            return name
    if not callable(value):
        return name
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    signature = str(inspect.Signature([parameter for parameter in parameters if parameter.name != "self"]))
    return name + re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", signature)


def prose(text):
    """The text on one line, with what Markdown would take for markup escaped outside code."""
    return re.sub(r"(`.*?`)|[*<]", lambda found: found[1] or "\\" + found[0], " ".join(text.split()))


def paragraphs(docstring):
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title == "Returns":
            yield f"Returns: {prose(body)}"
        elif title in ("Args", "Attributes", "Raises"):
            if title != "Args":
                yield f"{title}:"
            entries = (entry.split(": ", 1) for entry in re.split(r"\n(?! )", textwrap.dedent(body)))
            yield "\n".join(f"- `{name}`: {prose(meaning)}" for name, meaning in entries)
        else:
            yield prose(paragraph)


def table(header, rows):
    """A table, or nothing if it has no rows."""
    if rows:
        lines = [header, ["---"] * len(header), *rows]
        yield "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def entry(level, name, value):
    yield f"{'#' * level} {name}"
    form = call_form(name.rpartition(".")[2], value)
    if "(" in form:
        yield f"```py\n{textwrap.fill(form, 120, subsequent_indent='    ')}\n```"
    yield from paragraphs(value.__doc__)


def class_members(name, kind):
    """Members of one paragraph in a table, the gates in another, and then an entry for each of the rest."""
    short, gates, long = [], [], []
    for member in members(kind):
        value = getattr(kind, member)
        # The docstring of a native slot, such as `__len__`, is Python's own.
        if not is_ours(value) or not value.__doc__ or isinstance(value, types.WrapperDescriptorType):
            continue
        if "\n\n" in value.__doc__:
            long += entry(4, f"{name}.{member}", value)
        else:
            rows = gates if value is vars(GateMethods).get(member) else short
            rows.append([f"`{call_form(member, value)}`", prose(value.__doc__)])
    yield from table(["Member", "Meaning"], short)
    yield from long
    if gates:
        yield from ["#### Gates", *paragraphs(GateMethods.__doc__), *table(["Method", "Gate"], gates)]


def python_names():
    for module in public_modules():
        yield from [f"## {module.__name__}", *paragraphs(module.__doc__)]
        for name in sorted(module.__all__, key=str.lower):
            path, value = f"{module.__name__}.{name}".removeprefix("qumat_qdp."), getattr(module, name)
            yield from entry(3, path, value)
            if inspect.isclass(value):
                yield from class_members(path, value)


def flag_rows(command):
    # Some pairs of typer and click lose an argument's help, so it is read where it was written.
    hints = command.callback.__annotations__
    return [flag_row(parameter, hints[parameter.name].__metadata__[0].help) for parameter in command.params]


def flag_row(parameter, meaning):
    words = [word for word in (*parameter.opts, *parameter.secondary_opts) if word.startswith("-")]
    default, values = parameter.default, parameter.metavar
    if isinstance(default, enum.Enum):
        values = "|".join(type(default))
    if isinstance(parameter.show_default, str):
        default = parameter.show_default
    default = "required" if parameter.required else "" if default is None or default is False else str(default)
    return f"`{' '.join(filter(None, [', '.join(words), values]))}`", default, prose(meaning)


def command_line():
    top, header = typer.main.get_command(app), ["Flag", "Default", "Meaning"]
    flags = {name: flag_rows(command) for name, command in top.commands.items()}
    takers = {row: [name for name in flags if row in flags[name]] for rows in flags.values() for row in rows}
    yield from ["## qdp", *paragraphs(top.help), *table(header, flag_rows(top))]
    for name, command in top.commands.items():
        yield from [f"### qdp {name}", *paragraphs(command.help)]
        yield from table(header, [row for row in flags[name] if len(takers[row]) < SHARED_BY])
    yield "### Flags of several commands"
    shared = [[*row, ", ".join(names)] for row, names in takers.items() if len(names) >= SHARED_BY]
    yield from table([*header, "Commands"], shared)


def reference():
    sections = [*(module.__name__ for module in public_modules()), "qdp"]
    top = [
        "# Reference",
        f"`{COMMAND}` writes this page from the docstrings and the command's help, so edit those.",
        " · ".join(f"[{section}](#{section.replace('.', '')})" for section in sections),
    ]
    return "\n\n".join([*top, *python_names(), *command_line()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
