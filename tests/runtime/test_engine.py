import shutil

import numpy as np
import onnxruntime
import pytest

from lunglens.errors import ModelError
from lunglens.models.folder import open_model, read_spec, seal
from lunglens.runtime.engine import CUDA, Engine
from tests.tiny_models import SIZE

PIXELS = np.random.default_rng(0).integers(256, size=(3, SIZE, SIZE), dtype=np.uint8)


@pytest.mark.parametrize("value", ["", "1,1", " 1 "])
def test_any_openmp_thread_setting_is_taken(tiny_model, monkeypatch, value):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert Engine(open_model(tiny_model)).scores(PIXELS)[0].shape == (3, 3)


def test_a_graph_that_does_not_load_is_named(tiny_model, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "model")
    (copy / "scores.onnx").write_bytes(b"no graph")
    with pytest.raises(ModelError, match=r"cannot load .*scores\.onnx"):
        Engine(seal(copy, read_spec(copy))).scores(PIXELS)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_build_without_a_gpu_answers_and_keeps_the_output_clean(
    tiny_model, monkeypatch, capsys
):
    expected = Engine(open_model(tiny_model)).scores(PIXELS)[0]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load cuDNN"))
    assert Engine(open_model(tiny_model)).scores(PIXELS)[0] == pytest.approx(expected, abs=1e-4)
    printed = capsys.readouterr()
    assert (printed.out, "cuDNN" in printed.err) == ("", True)
