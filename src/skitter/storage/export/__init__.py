"""Writing records out: as a file in one of several formats, or as a folder of Markdown."""

from skitter.storage.export.formats import FORMATS, format_of, required_fields
from skitter.storage.export.records import ExportResult, Records
from skitter.storage.export.writing import check_target, export

__all__ = [
    "FORMATS",
    "ExportResult",
    "Records",
    "check_target",
    "export",
    "format_of",
    "required_fields",
]
