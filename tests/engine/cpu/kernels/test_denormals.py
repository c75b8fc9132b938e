import numpy as np
import pytest

from sklearn_esn import StreamTransformer
from sklearn_esn._engine.cpu.kernels.denormals import IS_X86


@pytest.mark.skipif(not IS_X86, reason="only x86 is slow on denormals")
def test_flush_denormals_applies_only_inside_kernels():
    model = StreamTransformer(
        recurrent_weights=[[0.5]], input_weights=[[1.0]], bias=0, standardize_input=False
    )
    states = model.fit_transform(np.eye(200, 1, dtype="f4"))
    tiny = np.finfo("f4").tiny
    assert states[-1] == 0
    assert tiny / np.float32(4) > 0
    assert not ((states > 0) & (states < tiny)).any()
