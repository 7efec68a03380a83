"""Where the project and its stored fixtures are, for tests at any depth."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
