"""The shape of the package."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import folkrec

PACKAGE = Path(folkrec.__file__).parent
LAYERS = [
    "core",
    "kernels",
    "store",
    "runtime",
    "files",
    "tensor",
    "methods",
    "site",
    "query",
    "evaluation",
    "api",
    "server",
    "cli",
]
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text()
    )
    for file in PACKAGE.rglob("*.py")
}


def imports(tree):
    """Every module that is imported anywhere in it, in a function or for types alone."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (full if (full := f"{node.module}.{own.name}") in MODULES else node.module for own in node.names)


def test_every_module_is_in_a_layer():
    assert {name.split(".")[1] for name in MODULES if "." in name} == {*LAYERS, "__main__"}


def test_imports_run_one_way():
    for name, tree in MODULES.items():
        if (layer := [*name.split("."), ""][1]) in LAYERS:
            for library, *inner in (imported.split(".") for imported in imports(tree)):
                assert library != "zarr" or layer == "store", name
                assert library not in ("dask", "distributed") or layer not in ("core", "kernels", "store"), name
                assert library != "folkrec" or not inner or LAYERS.index(inner[0]) <= LAYERS.index(layer), name


def test_there_is_no_circle():
    graph = {name: set(imports(tree)) & MODULES.keys() for name, tree in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_the_runtime_knows_no_stage_by_name(store):
    names = {part for stage in store.inspect()["stages"] for part in stage.split("/")}
    for module in (module for module in MODULES if module.startswith("folkrec.runtime")):
        texts = {node.value for node in ast.walk(MODULES[module]) if isinstance(node, ast.Constant)}
        assert not names & texts, module


def test_no_private_part_of_zarr_is_imported():
    assert not [name for tree in MODULES.values() for name in imports(tree) if name.startswith("zarr.core")]
