"""Every model by name, and opening a saved one."""

import copy
import os
from importlib import import_module
from pathlib import Path

from streamnb.errors import ModelFileError, SettingsError
from streamnb.kernels.scoring.variant import Variant
from streamnb.models import MODEL_CLASSES
from streamnb.models.base import NaiveBayes
from streamnb.models.store import OWN_TOKENIZER
from streamnb.persistence import model_checks, model_file
from streamnb.text.settings import Tokenizer

MODELS: dict[str, type[NaiveBayes]] = {
    name: getattr(import_module(f"streamnb.models.{name}"), class_name)
    for name, class_name in MODEL_CLASSES.items()
}


def _variant_of(name: str) -> Variant | None:
    return MODELS[name]._variant if name in MODELS else None


def load(path: str | os.PathLike[str], *, tokenizer: Tokenizer | None = None) -> NaiveBayes:
    """Open a model file. One saved with a tokenizer of your own needs that `tokenizer` again."""
    return loads(Path(path).read_bytes(), tokenizer=tokenizer, source=str(path))


def loads(
    data: bytes, *, tokenizer: Tokenizer | None = None, source: str = "the model"
) -> NaiveBayes:
    """Open a model from the bytes of its file. `source` names them in errors."""
    name, settings, stream_header, snapshot = model_file.decode(data, source, _variant_of)
    saved_tokenizer = str(settings.get("tokenizer"))
    if saved_tokenizer.startswith(OWN_TOKENIZER):
        if tokenizer is None:
            function = saved_tokenizer.removeprefix(OWN_TOKENIZER)
            raise ModelFileError(
                f"{source} needs its own tokenizer, {function!r}: "
                "open it from Python with streamnb.load(path, tokenizer=...)"
            )
        settings["tokenizer"] = tokenizer
    elif tokenizer is not None:
        raise SettingsError(f"{source} was not made with a tokenizer of your own")
    try:
        model_checks.check_word_lists(settings)
        model = MODELS[name](**settings)
        model.engine.resume(snapshot)
        model.stream_header = copy.deepcopy(stream_header)  # This refuses nesting too deep to save.
        model.case_sensitive_labels = stream_header.get("stream", {}).get("case_sensitive_labels")
    except MemoryError:
        raise
    except Exception as error:  # A setting of the wrong type can raise anything.
        raise ModelFileError(f"{source} is damaged: {error}") from error
    return model
