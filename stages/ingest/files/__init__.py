"""Reading of data files, and writing of the native format.

`discovery` lists the files, `readers` parses them into named arrays, `inference` derives a frozen
schema from those and the options, and `assembly` applies the schemas.
"""

from stages.ingest.files.loading import load_array_dataset, load_content_dataset, read_dataset
from stages.ingest.files.native_writer import check_output_path, write_npz

__all__ = [
    "check_output_path",
    "load_array_dataset",
    "load_content_dataset",
    "read_dataset",
    "write_npz",
]
