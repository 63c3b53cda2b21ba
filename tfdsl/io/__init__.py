"""Saving, loading and TensorFlow interoperability, in standard formats. Nothing is unpickled."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.io._examples import read_examples, write_examples
from tfdsl.io._exporting import export_function, export_saved_model, export_stablehlo
from tfdsl.io._features import Feature
from tfdsl.io._files import FormatError
from tfdsl.io._foreign import from_tensorflow
from tfdsl.io._graphs import export_graph, variable_defs
from tfdsl.io._imported_graphs import ImportedGraph, import_graph
from tfdsl.io._importing import import_function, import_saved_model
from tfdsl.io._inlining import to_tensorflow
from tfdsl.io._loading import MismatchError, load, restore
from tfdsl.io._naming import Partitioned
from tfdsl.io._readers import Checkpoint, read_checkpoint
from tfdsl.io._records import read_records, write_records
from tfdsl.io._saving import save, save_v1
from tfdsl.io._summaries import (
    EventWriter,
    histogram_summary,
    image_summary,
    merge_summaries,
    scalar_summary,
)

__all__ = [
    "Checkpoint",
    "EventWriter",
    "Feature",
    "FormatError",
    "ImportedGraph",
    "MismatchError",
    "Partitioned",
    "export_function",
    "export_graph",
    "export_saved_model",
    "export_stablehlo",
    "from_tensorflow",
    "histogram_summary",
    "image_summary",
    "import_function",
    "import_graph",
    "import_saved_model",
    "load",
    "merge_summaries",
    "read_checkpoint",
    "read_examples",
    "read_records",
    "restore",
    "save",
    "save_v1",
    "scalar_summary",
    "to_tensorflow",
    "variable_defs",
    "write_examples",
    "write_records",
]

_wrap_exports(globals())
