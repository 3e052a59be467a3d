"""import-linter orders the packages. This covers the modules within each."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_at_run_time():
    """An import inside a function counts. One under `TYPE_CHECKING` does not, since it never runs."""
    graph = grimp.build_graph("stateflows_es", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert imports["stateflows_es.worker"]
    TopologicalSorter(imports).prepare()  # Its error names the cycle.
