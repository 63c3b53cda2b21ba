"""The names and the sources of the example models."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples" / "models"
SOURCES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.py"))}
MODELS = [name for name in SOURCES if name not in ("__init__", "layers")]
