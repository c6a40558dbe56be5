"""Pins the public names, signatures and flags, which must keep working. `qdp-core/tests/engine/surface.rs` pins Rust's.

A line of data/surface.txt may be added, but changing one can break someone's program. To write the file anew:

    python testing/test_surface.py > testing/data/surface.txt
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
import typer.main

import qumat_qdp
from qumat_qdp._cli.commands import app

PROTOCOLS = ("__array__", "__call__", "__dlpack__", "__dlpack_device__", "__iter__", "__len__")


def public_modules():
    inner = [module.name for module in pkgutil.iter_modules(qumat_qdp.__path__) if not module.name.startswith("_")]
    return [qumat_qdp, *(importlib.import_module(f"qumat_qdp.{name}") for name in inner)]


def public_objects():
    """Each public name, with what it stands for."""
    for module in public_modules():
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path, value
            if inspect.isclass(value):
                yield from ((f"{path}.{member}", getattr(value, member)) for member in members(value))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("qumat_qdp")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_") or name in PROTOCOLS}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    # A class may take a method back from a base further up, which stays that library's to document.
    borrowed = {name for name in names if is_of_another_library(getattr(kind, name, None))}
    return sorted(names - borrowed - {field.name for field in fields})


def is_of_another_library(value):
    return inspect.isfunction(value) and not value.__module__.startswith("qumat_qdp")


def call_form(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return f" < {', '.join(base.__name__ for base in value.__bases__)}"
    if not callable(value) or value is qumat_qdp.QuantumTensor:
        return ""
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def flags(line, command):
    for parameter in command.params:
        words = [*parameter.opts, *parameter.secondary_opts]
        choices = isinstance(parameter.default, enum.Enum) and "|".join(type(parameter.default))
        default = "required" if parameter.required else f"= {parameter.default}"
        yield " ".join(filter(None, [line, *words, choices, default]))


def surface():
    yield from (name + call_form(value) for name, value in public_objects())
    yield from (f"_qdp.{name}" for name in importlib.import_module("_qdp").__all__)
    top = typer.main.get_command(app)
    yield from flags("qdp", top)
    for name, command in top.commands.items():
        yield f"qdp {name}"
        yield from flags(f"qdp {name}", command)


def test_the_surface_is_the_pinned_one():
    assert list(surface()) == (Path(__file__).parent / "data" / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize(("name", "value"), [pytest.param(*pair, id=pair[0]) for pair in public_objects()])
def test_what_is_public_is_documented_and_annotated(name, value):
    assert value.__doc__ or name.endswith(PROTOCOLS)
    function = value.__init__ if inspect.isclass(value) else getattr(value, "fget", value)
    if inspect.isfunction(function):
        assert {*inspect.signature(function).parameters, "return"} - {"self"} == set(function.__annotations__)


if __name__ == "__main__":
    print(*surface(), sep="\n")
