"""What gets compiled after installing, where it is kept, and what the user is told."""

import pytest

from tests.support.fresh_python import kernels_after, python

SMALL = "from streamnb.kernels.runtime.compiler import kernel\n@kernel\ndef same(x): return x"


@pytest.fixture
def run_read_only(tmp_path):
    """Permissions would not stop root, so a file stands where the cache would go."""
    (tmp_path / "small.py").write_text(SMALL)
    (tmp_path / "__pycache__").touch()
    code = "from small import same; print(same(1), same(1.5))"
    return lambda home: python(code, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home))


def test_a_read_only_package_compiles_once_and_says_so(run_read_only, tmp_path):
    first, second = (run_read_only(tmp_path / "home") for _ in range(2))
    assert first.stdout == second.stdout == "1 1.5\n"
    assert (first.stderr.count("Compiling"), second.stderr) == (1, "")


def test_it_runs_with_nowhere_to_write(run_read_only, tmp_path):
    result = run_read_only(tmp_path / "small.py/home")
    assert result.stdout == "1 1.5\n"
    assert result.stderr.count("Compiling") == result.stderr.count("NUMBA_CACHE_DIR") == 1


def test_a_second_process_compiles_nothing(tmp_path):
    """One constant whose description differs between processes would miss the cache for ever."""
    code = (
        "from streamnb.models.catalog import MODELS\n"
        "for model in MODELS.values():\n"
        "    model().learn_one({'a': 1}, 'x')"
    )
    python(code, tmp_path)
    assert python(code, tmp_path).stderr == ""


def test_a_replay_needs_no_kernel_of_another_model_or_format(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"text": "a b", "label": "x"}')
    used = kernels_after(
        "import contextlib\n"
        "from streamnb.consumers.cli.app import main\n"
        "with contextlib.suppress(SystemExit):\n"
        "    main(['replay', 'log.jsonl', '--model', 'multinomial'])",
        tmp_path,
    )
    assert used["streamnb.kernels.scoring.stream.run"] == 1
    for module in (
        "streamnb.kernels.textbook.bernoulli",
        "streamnb.kernels.scoring.attribution",
        "streamnb.consumers.files.rows",
        "streamnb.consumers.files.packing",
    ):
        # A module that has been renamed gives an empty set, and fails too.
        assert {count for name, count in used.items() if name.startswith(f"{module}.")} == {0}
